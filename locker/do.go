package locker

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// Do waits for key as [Locker.Lock] does, runs fn on the caller's goroutine,
// and unlocks. fn's context ends when ctx or the lease does, but the key stays
// held until fn returns. A panic unlocks and goes on.
//
// If the lease ended before fn returned, the error says why ([ErrLost],
// [ErrClosed]) even if fn returned nil, for it may have stopped early. A
// failure to unlock is logged, not returned: the work is done, and the lease
// runs out.
func (l *Locker) Do(ctx context.Context, key string, fn func(context.Context) error, opts ...LockOption) error {
	_, err := l.under(ctx, newRequest(key, opts), func(ctx context.Context, lease *Lease) error {
		return lease.runJob(ctx, fn)
	})
	return err
}

// Do is the second half of [Locker.Do], for a lease from [Locker.Lock] or
// [Locker.TryLock]: it runs fn and unlocks. The key passes to a lease in fn's
// context, with the same fence, and l counts as unlocked from then on. If l has
// already ended, fn is not called and the error is an [ErrLost].
//
// Of the options only [HoldAtMost] applies. It replaces any that l was taken with.
func (l *Lease) Do(ctx context.Context, fn func(context.Context) error, opts ...LockOption) error {
	job, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	r := newRequest(l.Key(), opts)
	r.ctx, r.stopJob = ctx, stop
	lease, ok := l.passTo(r)
	if !ok {
		_ = l.finish()
		return l.Err()
	}
	defer func() { _ = lease.finish() }()
	switch {
	case r.Invalid != nil:
		return r.Invalid
	case ctx.Err() != nil:
		return gaveUp(ctx, r.key, nil)
	}
	return lease.runJob(withLease(job, lease), fn)
}

// passTo replaces l by a lease for r, if l is live.
func (l *Lease) passTo(r *request) (next *Lease, ok bool) {
	l.locker.checkDeadline(l.claim)
	l.locker.mu.Lock()
	defer l.locker.mu.Unlock()
	if l.cause != nil || l.freed {
		return nil, false
	}
	l.freed = true
	l.stop(nil)
	return l.locker.newLease(l.claim, r, l.since), true
}

// finish unlocks after a job, and logs a failure to do so. It returns why the
// lease had ended, if it had.
func (l *Lease) finish() (ended error) {
	ended, err := l.unlock()
	if err != nil {
		l.locker.logger.WarnContext(l.request.ctx, "joblock: could not unlock; the lease will run out", "key", l.Key(), "error", err)
	}
	return ended
}

// Lead runs fn whenever this process holds key. After a loss it stands again,
// whatever fn returned. It returns ctx's error when ctx ends, [ErrClosed] when
// the Locker is closed, or fn's result if fn returns while still leading.
func (l *Locker) Lead(ctx context.Context, key string, fn func(context.Context) error, opts ...LockOption) error {
	for {
		r := newRequest(key, opts)
		r.refuseSkip("Lead")
		ended, err := l.under(ctx, r, func(ctx context.Context, lease *Lease) error {
			return lease.runJob(ctx, fn)
		})
		switch {
		case ctx.Err() != nil && err == nil:
			return ctx.Err()
		case !errors.Is(ended, ErrLost):
			return err
		}
	}
}

// under runs body with a lease for r, and unlocks however body ends. ended is
// why the lease had ended by then, if it had.
func (l *Locker) under(ctx context.Context, r *request, body func(context.Context, *Lease) error) (ended, err error) {
	job, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	r.stopJob = stop
	lease, err := l.acquire(ctx, r)
	if lease == nil {
		return nil, err
	}
	defer func() { ended = lease.finish() }()
	if ctx.Err() != nil { // the grant and the cancellation came together
		return nil, gaveUp(ctx, r.key, nil)
	}
	return nil, body(withLease(job, lease), lease)
}

// runJob calls fn, and adds to its error why the lease ended, if it did.
func (l *Lease) runJob(ctx context.Context, fn func(context.Context) error) (err error) {
	if l.locker.observer != nil && !l.request.Unobserved {
		began := time.Now()
		err = errAborted // unless fn returns
		defer func() {
			l.locker.Observe(ctx, Event{Kind: EventJob, Key: l.Key(), Fence: l.fence, Duration: time.Since(began), Err: err})
		}()
	}
	err = fn(ctx)
	switch ended := l.ended(); {
	case ended == nil || errors.Is(err, ended):
		return err
	case err == nil:
		return keyError(l.Key(), ended)
	default:
		return fmt.Errorf("%w; the job returned: %w", keyError(l.Key(), ended), err)
	}
}

// ended returns why the lease ended before Unlock, if it did.
func (l *Lease) ended() error {
	l.locker.checkDeadline(l.claim)
	l.locker.mu.Lock()
	defer l.locker.mu.Unlock()
	return l.cause
}
