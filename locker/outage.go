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
	l.reportStoreError(ctx, key, err, l.noteFailure(err))
}

// noteFailure reports whether err begins an outage.
func (l *Locker) noteFailure(err error) (isFirst bool) {
	now := time.Now()
	l.lastStoreError.Store(&err)
	return l.lastFailure.Swap(&now) == nil
}

// noteRenewal reports whether an outage is over. One renewal does not show that: with
// no claims it may succeed while every grant fails.
func (l *Locker) noteRenewal() (isOver bool) {
	l.lastStoreError.Store(nil)
	last := l.lastFailure.Load()
	return last != nil && time.Since(*last) > 2*l.timeout && l.lastFailure.CompareAndSwap(last, nil)
}

func (l *Locker) reportStoreError(ctx context.Context, key string, err error, isFirst bool) {
	if isFirst {
		l.logger.WarnContext(ctx, "joblock: a call to the store failed", "store", l.kind, "error", err)
	}
	l.Observe(ctx, Event{Kind: EventStoreError, Key: key, Err: err})
}

// backoff is the pause after a call has failed this many times in a row. Its
// ceiling leaves a lease many chances between the store's return and its end.
func (l *Locker) backoff(failures int) time.Duration {
	d := min(5*time.Millisecond<<min(failures, 7), l.TTL()/20)
	return d/2 + rand.N(d/2)
}
