package locker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/joblock/joblock/internal/lockopt"
	"github.com/joblock/joblock/internal/timing"
)

// MaxTickLead is how far ahead of the store's clock a tick may be. Without a
// bound, one wild clock would silence a job for every replica.
const MaxTickLead = 10 * time.Minute

// markLeaseTimes is for how many lease times the writing of a mark is tried, at most.
const markLeaseTimes = 6

// Once is [Locker.Do], unless this tick or a later one has already been run
// under key, on any replica. ran reports whether fn was called. Ticks are
// compared to the microsecond, and the key is taken alone whatever the [Limit].
//
// A job that fails, panics, or is ended by [HoldAtMost] or [Locker.Revoke] has
// run its tick. One that fails after ctx was cancelled, the Locker was closed
// or the store was lost has not, nor has one that returns [ErrNotRun], and the
// next caller runs that tick. So it does after a crash between the job's end
// and the writing of the key's mark.
func (l *Locker) Once(ctx context.Context, key string, tick time.Time, fn func(context.Context) error, opts ...LockOption) (ran bool, err error) {
	tick = tick.Truncate(time.Microsecond)
	if !tick.After(time.Unix(0, 0)) {
		return false, fmt.Errorf("joblock: Once: the tick %v is not after the start of 1970", tick)
	}
	began := time.Now()
	for again := true; again; {
		again = false
		r := newRequest(ctx, key, opts)
		r.Limit = 1
		jobHold := r.Hold
		if jobHold > 0 { // until the job starts; with less, no attempt might get past reading the mark
			r.Hold = max(jobHold, DefaultTTL)
		}
		err = withLease(r, l.acquire, func(job context.Context, lease *Lease) error {
			mark, now, err := l.callMark(job, key, time.Time{}, !r.Bounded)
			switch {
			case err != nil && ctx.Err() != nil:
				return contextError(r, err)
			case err != nil:
				again = !r.Bounded && job.Err() != nil // the lease ended in an outage
				return storeError("read the last tick of", key, err)
			case !tick.After(mark):
				return nil
			case tick.Sub(now) > MaxTickLead:
				return fmt.Errorf("%w (key %q, tick %v, store's clock %v): check this host's clock", ErrTickAhead, key, tick.UTC(), now.UTC())
			case lease.endCause() != nil:
				again = true
				return lease.Err()
			}
			l.mu.Lock()
			ran = lease.limitHoldLocked(jobHold)
			l.mu.Unlock()
			if !ran {
				again = true
				return nil
			}
			err = lease.runTick(job, tick, fn)
			if errors.Is(err, lockopt.ErrTickSkipped) {
				ran, err = false, nil
			}
			return err
		})
	}
	if l != nil {
		l.Observe(ctx, Event{Kind: EventTick, Key: key, Tick: tick, Ran: ran, Duration: time.Since(began), Err: err})
	}
	return ran, err
}

// runTick runs fn and, if that counts as a run, raises the mark before the key is freed.
func (l *Lease) runTick(job context.Context, tick time.Time, fn func(context.Context) error) (err error) {
	caller := l.request.ctx
	raiseMark := func() error {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(job), l.locker.TTL())
		defer cancel()
		_, _, err := l.locker.callMark(ctx, l.Key(), tick, true)
		return err
	}

	// The key of a job that was told to stop is freed even if the job hangs,
	// so its mark cannot wait for it to return.
	watcherDone := make(chan struct{})
	stopWatching := context.AfterFunc(l.Context(), func() {
		defer close(watcherDone)
		if stoppedOnPurpose(l.endCause()) {
			_ = raiseMark() // written again, and reported, when the job returns
		}
	})

	defer func() { // also after a panic
		if !stopWatching() {
			<-watcherDone
		}
		cause := l.endCause()
		interrupted := cause != nil || errors.Is(caller.Err(), context.Canceled)
		leftUndone := err != nil && interrupted || errors.Is(err, ErrNotRun)
		if leftUndone && !stoppedOnPurpose(cause) || errors.Is(err, lockopt.ErrTickSkipped) {
			return
		}
		var markErr error
		for range markLeaseTimes { // while the lease lasts no other replica can run the tick, so it is worth going on
			markErr = raiseMark()
			if markErr == nil || errors.Is(markErr, ErrRefused) || l.Err() != nil || caller.Err() != nil {
				break
			}
		}
		if markErr != nil {
			err = errors.Join(err, storeError("the job ran, but may run again: record the tick of", l.Key(), markErr))
		}
	}()
	return l.runJob(job, fn)
}

func stoppedOnPurpose(cause error) bool {
	return errors.Is(cause, ErrRevoked) || errors.Is(cause, ErrHeldTooLong)
}

// LastTick returns the latest tick that [Locker.Once] has run under key, or the
// zero time if there is none.
func (l *Locker) LastTick(ctx context.Context, key string) (time.Time, error) {
	if err := validateKey(key); err != nil {
		return time.Time{}, err
	}
	mark, _, err := l.callMark(ctx, key, time.Time{}, false)
	if err != nil {
		return time.Time{}, storeError("read the last tick of", key, err)
	}
	return mark, nil
}

func (l *Locker) callMark(ctx context.Context, key string, raiseTo time.Time, retry bool) (mark, now time.Time, err error) {
	err = l.callStore(ctx, key, retry, func(ctx context.Context) (err error) {
		mark, now, err = l.session.Mark(ctx, key, raiseTo)
		return err
	})
	return mark, now, err
}

// callStore makes a call that is safe to repeat. With retry, it rides out an outage until ctx ends.
func (l *Locker) callStore(ctx context.Context, key string, retry bool, call func(context.Context) error) error {
	for failures := 1; ; failures++ {
		err := l.useSession(func() error {
			bounded, cancel := context.WithTimeout(ctx, l.timeout)
			defer cancel()
			err := call(bounded)
			if err != nil && ctx.Err() == nil {
				l.storeFailed(ctx, key, err)
			}
			return err
		})
		isFinal := err == nil || !retry || errors.Is(err, ErrRefused) || errors.Is(err, ErrClosed)
		if isFinal || !timing.Sleep(ctx, l.backoff(failures)) {
			return err
		}
	}
}
