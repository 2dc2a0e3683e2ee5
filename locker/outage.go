package locker

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"
)

// trouble remembers the store's last error until renewal next succeeds, so
// that an outage is logged once and not once for each call.
type trouble struct {
	mu  sync.Mutex
	err error
}

func (t *trouble) swap(err error) (before error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	before, t.err = t.err, err
	return before
}

func (t *trouble) last() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.err
}

// StoreErr returns the store's last error if no renewal has succeeded since,
// and otherwise nil. It does not call the store.
func (l *Locker) StoreErr() error { return l.trouble.last() }

func (l *Locker) storeFailed(ctx context.Context, key string, err error) {
	if l.trouble.swap(err) == nil {
		l.logger.WarnContext(ctx, "joblock: a call to the store failed", "store", l.kind, "error", err)
	}
	l.Observe(ctx, Event{Kind: EventStoreError, Key: key, Err: err})
}

func (l *Locker) storeAnswered() {
	if l.trouble.swap(nil) != nil {
		l.logger.Info("joblock: the store answers again", "store", l.kind)
	}
}

// backoff is the pause after a call has failed this many times running. Its
// ceiling leaves a lease many chances between the store's return and its end.
func (l *Locker) backoff(failures int) time.Duration {
	d := min(5*time.Millisecond<<min(failures, 7), l.TTL()/20)
	return d/2 + rand.N(d/2)
}

// sleep reports whether d passed before stop was signalled.
func sleep(d time.Duration, stop <-chan struct{}) bool {
	select {
	case <-time.After(d):
		return true
	case <-stop:
		return false
	}
}
