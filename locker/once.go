package locker

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// MaxTickLead is how far ahead of the store's clock a tick may be. Without a
// bound, one wild clock would silence a job for every replica.
const MaxTickLead = 10 * time.Minute

// markSpells is for how many lease times a mark is tried, at most.
const markSpells = 6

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
	for began := time.Now(); ; {
		r := newRequest(key, opts)
		r.Limit = 1
		unread := false
		_, err = l.under(ctx, r, func(job context.Context, lease *Lease) error {
			mark, now, err := l.markPatiently(job, key, time.Time{}, !r.Bounded)
			switch {
			case err != nil && ctx.Err() != nil:
				return gaveUp(ctx, key, err)
			case err != nil:
				unread = !r.Bounded && job.Err() != nil
				return storeError("read the last tick of", key, err)
			case !tick.After(mark):
				return nil
			case tick.Sub(now) > MaxTickLead:
				return fmt.Errorf("%w (key %q, tick %v, store's clock %v): check this host's clock", ErrTickAhead, key, tick.UTC(), now.UTC())
			case lease.ended() != nil:
				unread = true
				return lease.Err()
			}
			ran = true
			return l.runTick(ctx, job, lease, tick, fn)
		})
		if unread { // the lease ended before the job began; acquire says whether to go on
			continue
		}
		if l != nil {
			l.Observe(ctx, Event{Kind: EventTick, Key: key, Tick: tick, Ran: ran, Duration: time.Since(began), Err: err})
		}
		return ran, err
	}
}

// runTick runs fn and, if that counts as a run, marks the tick before the key
// is freed.
func (l *Locker) runTick(caller, job context.Context, lease *Lease, tick time.Time, fn func(context.Context) error) (err error) {
	mark := func() error {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(job), l.TTL())
		defer cancel()
		_, _, err := l.markPatiently(ctx, lease.Key(), tick, true)
		return err
	}

	// The key of a job that was told to stop is freed even if the job hangs,
	// so its mark cannot wait for it to return.
	watched := make(chan struct{})
	unwatch := context.AfterFunc(lease.Context(), func() {
		defer close(watched)
		if stoppedOnPurpose(lease.ended()) {
			_ = mark() // written again, and reported, when the job returns
		}
	})

	defer func() { // also after a panic
		if !unwatch() {
			<-watched
		}
		ended := lease.ended()
		interrupted := ended != nil || errors.Is(caller.Err(), context.Canceled)
		if (err != nil && interrupted || errors.Is(err, ErrNotRun)) && !stoppedOnPurpose(ended) {
			return
		}
		markErr := mark()
		// While the store renews the lease, no other replica can run the tick,
		// and it is worth going on.
		for n := 1; n < markSpells && markErr != nil && !errors.Is(markErr, ErrRefused) && lease.Err() == nil && caller.Err() == nil; n++ {
			markErr = mark()
		}
		if markErr != nil {
			err = errors.Join(err, storeError("the job ran, but may run again: record the tick of", lease.Key(), markErr))
		}
	}()
	return lease.runJob(job, fn)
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
	mark, _, err := l.markPatiently(ctx, key, time.Time{}, false)
	if err != nil {
		return time.Time{}, storeError("read the last tick of", key, err)
	}
	return mark, nil
}

// markPatiently calls the store's Mark, and if patient rides out an outage
// until ctx ends.
func (l *Locker) markPatiently(ctx context.Context, key string, raiseTo time.Time, patient bool) (mark, now time.Time, err error) {
	for failures := 1; ; failures++ {
		err = l.use(func() (err error) {
			call, cancel := context.WithTimeout(ctx, l.timeout)
			defer cancel()
			if mark, now, err = l.session.Mark(call, key, raiseTo); err != nil && ctx.Err() == nil {
				l.storeFailed(ctx, key, err)
			}
			return err
		})
		if err == nil || !patient || errors.Is(err, ErrRefused) || errors.Is(err, ErrClosed) ||
			!sleep(l.backoff(failures), ctx.Done()) {
			return mark, now, err
		}
	}
}
