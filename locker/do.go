package locker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/joblock/joblock/internal/lockopt"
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
	return withLease(newRequest(ctx, key, opts), l.acquire, func(job context.Context, lease *Lease) error {
		return lease.runJob(job, fn)
	})
}

// Do is the second half of [Locker.Do], for a lease from [Locker.Lock] or
// [Locker.TryLock]: it runs fn and unlocks. The key passes to a lease in fn's
// context, with the same fence, and l counts as unlocked from then on. If l has
// already ended, fn is not called and the error is an [ErrLost].
//
// Of the options only [HoldAtMost] and [Label] apply. The former replaces any that l was taken with.
func (l *Lease) Do(ctx context.Context, fn func(context.Context) error, opts ...LockOption) error {
	defer l.unlockAfterJob() // in case the key has not passed on
	return withLease(newRequest(ctx, l.Key(), opts), l.passTo, func(job context.Context, lease *Lease) error {
		return lease.runJob(job, fn)
	})
}

// passTo replaces l by a lease for r.
func (l *Lease) passTo(r *request) (*Lease, error) {
	if err := errors.Join(r.Invalid, l.Err()); err != nil {
		return nil, err
	}
	l.locker.mu.Lock()
	defer l.locker.mu.Unlock()
	if !l.isLiveLocked() {
		return nil, keyError(l.Key(), ErrLost)
	}
	r.Label = cmp.Or(r.Label, l.request.Label)
	l.unlocked = true
	l.cancelLocked(nil)
	return l.claim.newLeaseLocked(r, l.since), nil
}

// Lead runs fn whenever this process holds key. After a loss it waits for the
// key again, whatever fn returned. It returns ctx's error when ctx ends,
// [ErrClosed] when the Locker is closed, or fn's result if fn returns while still leading.
func (l *Locker) Lead(ctx context.Context, key string, fn func(context.Context) error, opts ...LockOption) error {
	for {
		r := newRequest(ctx, key, opts)
		r.refuseSkip("Lead")
		var led *Lease
		err := withLease(r, l.acquire, func(job context.Context, lease *Lease) error {
			led = lease
			return lease.runJob(job, fn)
		})
		if err == nil && ctx.Err() != nil {
			return ctx.Err()
		}
		if led == nil || !errors.Is(led.endCause(), ErrLost) {
			return err
		}
	}
}

// withLease gets a lease for r, calls body with the job's context, and unlocks
// however body ends. If r is skipped it returns nil.
func withLease(r *request, acquire func(*request) (*Lease, error), body func(job context.Context, lease *Lease) error) error {
	job, cancelJob := context.WithCancelCause(r.ctx)
	defer cancelJob(nil)
	r.cancelJob = cancelJob

	lease, err := acquire(r)
	if r.Skip && errors.Is(err, ErrBusy) {
		return nil
	}
	if err != nil {
		return err
	}
	defer lease.unlockAfterJob()
	if r.ctx.Err() != nil { // the grant and the cancellation came together
		return contextError(r, nil)
	}
	return body(contextWithLease(job, lease), lease)
}

func (l *Lease) unlockAfterJob() {
	if _, err := l.unlock(); err != nil {
		l.locker.logger.WarnContext(l.request.ctx, "joblock: could not unlock; the lease will run out", "key", l.Key(), "error", err)
	}
}

// runJob calls fn, and adds to its error why the lease ended, if it did.
func (l *Lease) runJob(ctx context.Context, fn func(context.Context) error) (err error) {
	if l.locker.observer != nil && !l.request.Unobserved {
		began := time.Now()
		err = errAborted // unless fn returns
		defer func() {
			if !errors.Is(err, lockopt.ErrTickSkipped) {
				l.locker.Observe(ctx, Event{Kind: EventJob, Key: l.Key(), Fence: l.fence, Duration: time.Since(began), Err: err})
			}
		}()
	}
	return l.addEndCause(fn(ctx))
}

func (l *Lease) addEndCause(err error) error {
	cause := l.endCause()
	switch {
	case cause == nil || errors.Is(err, cause):
		return err
	case err == nil:
		return keyError(l.Key(), cause)
	default:
		return fmt.Errorf("%w; the job returned: %w", keyError(l.Key(), cause), err)
	}
}
