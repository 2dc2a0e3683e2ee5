package lockertest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/locker"
)

func sharedWaitersEnterTogether(r *fixture) {
	const processes, each = 3, 20
	lockers := r.openMany(processes)
	alone := r.lock(lockers[0])
	entered := make(chan *locker.Lease, processes*each)
	for i := range cap(entered) {
		r.startDo(lockers[i%processes], func(ctx context.Context) error {
			entered <- leaseOf(ctx)
			<-ctx.Done()
			return nil
		}, locker.Shared())
	}
	r.awaitWaiting(lockers[0], processes)
	require.Empty(r, entered)
	require.NoError(r, alone.Unlock())

	var inside []*locker.Lease
	for range cap(entered) {
		lease := receive(r, entered, "all to be inside")
		assert.True(r, lease.Shared())
		assert.Greater(r, lease.Fence(), alone.Fence())
		inside = append(inside, lease)
	}
	last := r.lock(lockers[0], locker.Shared())
	_, err := lockers[0].Lock(last.Context(), r.key)
	assert.ErrorIs(r, err, locker.ErrNested)
	inside = append(inside, last)
	r.together(len(inside), func(i int) error { return inside[i].Unlock() })
	r.requireFree(lockers[1])
}

// Sharers that come after it wait, those of its own process too, however many keep coming.
func exclusiveCallerWaitsOnlyForThoseInside(r *fixture) {
	const processes, each = 3, 20
	lockers := r.openMany(processes)
	slow := r.lock(lockers[0], locker.Shared())
	var inside, entries atomic.Int64
	sharing, stop := context.WithCancel(r.ctx)
	defer stop()
	for i := range processes * each {
		r.start(func() (err error) {
			for err == nil {
				err = lockers[i%processes].Do(sharing, r.key, func(context.Context) error {
					inside.Add(1)
					defer inside.Add(-1)
					entries.Add(1)
					time.Sleep(50 * time.Millisecond)
					return nil
				}, locker.Shared())
			}
			return err
		})
	}
	r.until("the sharers to be at work", func() bool { return entries.Load() > 2*processes*each })

	var entriesBefore atomic.Int64
	alone := r.startDo(lockers[0], func(context.Context) error {
		assert.Zero(r, inside.Load())
		time.Sleep(20 * time.Millisecond)
		assert.Equal(r, entriesBefore.Load(), entries.Load())
		return nil
	})
	r.listUntil(lockers[1], "all but the slow sharer to be waiting", func(infos []locker.Info) bool {
		return len(infos) == 1 && infos[0].Waiting == processes && inside.Load() == 0
	})
	entriesBefore.Store(entries.Load())
	require.NoError(r, slow.Unlock())
	require.NoError(r, <-alone)
	r.until("the sharers to go on", func() bool { return entries.Load() > entriesBefore.Load()+processes*each })
}

func transfersNeverDeadlock(r *fixture) {
	const accounts, callers, transfers = 5, 9, 20
	lockers := r.openMany(3)
	var balances [accounts]atomic.Int64
	r.together(callers, func(caller int) error {
		random := rand.New(rand.NewPCG(1, uint64(caller)))
		for range transfers {
			from, to := random.IntN(accounts), random.IntN(accounts)
			keys := []string{fmt.Sprint(r.key, from), fmt.Sprint(r.key, to)}
			err := lockers[caller%len(lockers)].DoAll(r.ctx, keys, func(context.Context) error {
				addSlowly(&balances[from], -1)
				addSlowly(&balances[to], 1)
				return nil
			})
			if err != nil {
				return err
			}
		}
		return nil
	})
	var sum int64
	for i := range balances {
		sum += balances[i].Load()
	}
	assert.Zero(r, sum)
	r.awaitHolders(lockers[0], 0)
}

// addSlowly loses an update if two callers overlap.
func addSlowly(balance *atomic.Int64, change int64) {
	before := balance.Load()
	time.Sleep(time.Millisecond)
	balance.Store(before + change)
}
