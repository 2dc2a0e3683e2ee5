package locker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

// DoAll is [Locker.Do] under all of the keys, of which there may be 1 to [MaxKeys].
// Their order and repeats do not matter: they are taken in the order of their bytes,
// so it never deadlocks with another DoAll. fn's context ends when any of the leases
// does, and [LeaseFor] finds each. After an error nothing is held.
//
// The options apply to every key. [WaitAtMost] bounds the wait for all of them
// together, and [HoldAtMost] counts from the start of fn.
func (l *Locker) DoAll(ctx context.Context, keys []string, fn func(context.Context) error, opts ...LockOption) error {
	keys, err := SortKeys(keys)
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(keys, func(key string) bool { return l.isNested(ctx, key) }); i >= 0 {
		return keyError(keys[i], ErrNested)
	}
	began := time.Now()
	for {
		leases, err := l.lockAll(ctx, keys, began, opts)
		ran := false
		if err == nil {
			err = runUnder(ctx, leases, opts, func(ctx context.Context) error {
				ran = true
				running := make([]*Lease, len(keys))
				for i, key := range keys {
					running[i], _ = LeaseFor(ctx, key)
				}
				defer unlockTogether(running)
				return running[0].runJob(ctx, fn)
			})
		}
		if !ran {
			unlockTogether(leases)
		}
		switch {
		case ran:
			return err
		case errors.Is(err, ErrLost) && !errors.Is(err, ErrHeldTooLong) && ctx.Err() == nil: // while it waited for another key
		case errors.Is(err, ErrBusy) && newRequest(ctx, keys[0], opts).Skip:
			return nil
		default:
			return err
		}
	}
}

// SortKeys returns the keys that [Locker.DoAll] would take, in its order, or the
// error that it would return for them.
func SortKeys(keys []string) ([]string, error) {
	keys = slices.Compact(slices.Sorted(slices.Values(keys)))
	if len(keys) == 0 || len(keys) > MaxKeys {
		return nil, fmt.Errorf("%w: there are %d different keys, and there must be 1 to %d", ErrInvalidKey, len(keys), MaxKeys)
	}
	for _, key := range keys {
		if err := validateKey(key); err != nil {
			return nil, err
		}
	}
	return keys, nil
}

// lockAll returns the leases that it has got, even after an error. It stops
// waiting if one of them ends.
func (l *Locker) lockAll(ctx context.Context, keys []string, began time.Time, opts []LockOption) (leases []*Lease, err error) {
	waiting, stopWaiting := context.WithCancelCause(ctx)
	defer stopWaiting(nil)
	for _, key := range keys {
		r := newRequest(waiting, key, opts)
		r.cancelJob, r.Hold, r.Wait = stopWaiting, 0, max(r.Wait-time.Since(began), 0)
		lease, err := l.acquire(r)
		if err != nil && ctx.Err() == nil && waiting.Err() != nil {
			return leases, context.Cause(waiting)
		} else if err != nil {
			return leases, err
		}
		leases = append(leases, lease)
	}
	return leases, nil
}

// unlockTogether lets the releases share their round trips.
func unlockTogether(leases []*Lease) {
	var unlocking sync.WaitGroup
	for _, lease := range leases {
		unlocking.Go(lease.unlockAfterJob)
	}
	unlocking.Wait()
}

// runUnder calls fn with all of the leases in its context, and unlocks them.
func runUnder(ctx context.Context, leases []*Lease, opts []LockOption, fn func(context.Context) error) error {
	if len(leases) == 0 {
		return fn(ctx)
	}
	return withLease(newRequest(ctx, leases[0].Key(), opts), leases[0].passTo, func(job context.Context, lease *Lease) error {
		return lease.addEndCause(runUnder(job, leases[1:], opts, fn))
	})
}
