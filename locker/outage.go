package locker

import (
	"context"
	"math/rand/v2"
	"time"
)

// StoreErr returns the store's last error if no renewal has succeeded since,
// and otherwise nil. It does not call the store.
func (l *Locker) StoreErr() error {
	if err := l.lastStoreError.Load(); err != nil {
		return *err
	}
	return nil
}

// storeFailed logs an outage once, and not once for each call.
func (l *Locker) storeFailed(ctx context.Context, key string, err error) {
	if l.lastStoreError.Swap(&err) == nil {
		l.logger.WarnContext(ctx, "joblock: a call to the store failed", "store", l.kind, "error", err)
	}
	l.Observe(ctx, Event{Kind: EventStoreError, Key: key, Err: err})
}

func (l *Locker) storeAnswered() {
	if l.lastStoreError.Swap(nil) != nil {
		l.logger.Info("joblock: the store answers again", "store", l.kind)
	}
}

// backoff is the pause after a call has failed this many times in a row. Its
// ceiling leaves a lease many chances between the store's return and its end.
func (l *Locker) backoff(failures int) time.Duration {
	d := min(5*time.Millisecond<<min(failures, 7), l.TTL()/20)
	return d/2 + rand.N(d/2)
}
