package lockertest

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/locker"
)

func limitIsFilledAndNeverPassed(r *fixture) {
	const limit, jobs = 3, 18
	lockers := r.openMany(3)
	entered := make(chan *locker.Lease, jobs)
	for i := range jobs {
		r.startDo(lockers[i%len(lockers)], func(ctx context.Context) error {
			entered <- leaseOf(ctx)
			<-ctx.Done()
			return nil
		}, locker.Limit(limit))
	}
	var inside []*locker.Lease
	for left := jobs; left > 0; left-- {
		for len(inside) < min(left, limit) {
			inside = append(inside, receive(r, entered, "every place to be in use"))
		}
		time.Sleep(5 * time.Millisecond)
		require.Empty(r, entered, "more holders than the limit")
		i := left % len(inside) // not always the oldest
		require.NoError(r, inside[i].Unlock())
		inside = slices.Delete(inside, i, i+1)
	}
}

func smallestLimitCounts(r *fixture) {
	a, b, c := r.open(), r.open(), r.open()
	alone := r.lock(a)
	for _, l := range []*locker.Locker{a, b} {
		r.requireBusy(l, locker.Limit(2))
		r.requireBusy(l, locker.Shared())
	}
	require.NoError(r, alone.Unlock())

	wide, narrow := r.lock(a, locker.Shared()), r.lock(b, locker.Limit(2))
	r.requireBusy(c, locker.Limit(3))
	r.requireBusy(c, locker.Shared())
	require.NoError(r, narrow.Unlock())
	r.requireBusy(c)
	r.requireFree(c, locker.Limit(2))

	// A waiter with a small limit is not starved by later callers with larger ones.
	waiter := r.startDo(b, nothing)
	r.awaitWaiting(a, 1)
	r.requireBusy(c, locker.Limit(5))
	require.NoError(r, wide.Unlock())
	require.NoError(r, <-waiter)
}

func largestLimitIsExact(r *fixture) {
	const workers = 50
	limit := locker.Limit(locker.MaxLimit)
	lockers, late := r.openMany(2), r.open()
	leases := make([]*locker.Lease, locker.MaxLimit)
	eachLease := func(fn func(i int) error) {
		r.together(workers, func(worker int) (err error) {
			for i := worker; i < len(leases); i += workers {
				err = errors.Join(err, fn(i))
			}
			return err
		})
	}
	eachLease(func(i int) (err error) {
		leases[i], err = lockers[i%len(lockers)].Lock(r.ctx, r.key, limit)
		return err
	})
	r.requireBusy(late, limit)
	waiter := r.startDo(late, nothing, limit)
	r.awaitWaiting(late, 1)
	require.NoError(r, leases[len(leases)/2].Unlock())
	require.NoError(r, <-waiter)

	eachLease(func(i int) error { return leases[i].Unlock() })
	r.requireFree(late)
}
