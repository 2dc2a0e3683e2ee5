package locker_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/locker"
)

// A turn is one job's stay under the key.
type turn struct {
	waiter int
	fence  int64
}

// lineUp queues a job of the given length on each of ps, in order. The returned
// function waits for all of them, and requires that fences rose.
func (f *fleet) lineUp(work time.Duration, ps ...*process) (order func() []int) {
	turns := make(chan turn, len(ps))
	var calls []*call
	for i, p := range ps {
		calls = append(calls, f.do(p, func(ctx context.Context) error {
			turns <- turn{i, leaseOf(ctx).Fence()}
			time.Sleep(work)
			return nil
		}))
	}
	return func() (order []int) {
		var last int64
		for _, c := range calls {
			require.NoError(f, c.wait())
			t := <-turns
			require.Greater(f, t.fence, last)
			order, last = append(order, t.waiter), t.fence
		}
		return order
	}
}

func TestWaitersOfOneProcessEnterInOrder(t *testing.T) {
	eachInFleet(t, map[string]time.Duration{"by hand-over": 0, "through the store": time.Second}, func(f *fleet, work time.Duration) {
		holder := f.lock(f.b)
		order := f.lineUp(work, slices.Repeat([]*process{f.a}, 30)...)
		assert.Equal(f, 1, f.a.link.count(opTry), "one contender stands for all")
		require.NoError(f, holder.Unlock())
		assert.IsIncreasing(f, order())
	})
}

func TestProcessesTakeTurns(t *testing.T) {
	inFleet(t, func(f *fleet) {
		holder := f.lock(f.start())
		order := f.lineUp(time.Second, f.a, f.a, f.a, f.b, f.b, f.b)
		require.NoError(f, holder.Unlock())
		assert.Equal(f, []int{0, 3, 1, 4, 2, 5}, order())
	})
}

func TestHandOverIsBounded(t *testing.T) {
	type bound struct {
		work  time.Duration
		turns int
	}
	eachInFleet(t, map[string]bound{
		"in grants": {0, 256},
		"in time":   {3 * time.Millisecond, 7},
	}, func(f *fleet, b bound) {
		const local = 300
		holder := f.lock(f.start())
		order := f.lineUp(b.work, append(slices.Repeat([]*process{f.a}, local), f.b)...)
		require.NoError(f, holder.Unlock())
		assert.Equal(f, b.turns, slices.Index(order(), local), "turns before the other process had one")
		assert.Equal(f, (local+b.turns-1)/b.turns, f.a.link.count(opRelease), "a hand-over costs no round trip")
	})
}

func TestOnlyLiveExclusiveLeasesAreHandedOver(t *testing.T) {
	type leases struct {
		holder, waiter []locker.LockOption
		revoke         bool
	}
	eachInFleet(t, map[string]leases{
		"held too long": {holder: []locker.LockOption{locker.HoldAtMost(time.Millisecond)}},
		"revoked":       {revoke: true},
		"shared holder": {holder: []locker.LockOption{locker.Limit(2)}},
		"shared waiter": {waiter: []locker.LockOption{locker.Limit(2)}},
	}, func(f *fleet, c leases) {
		holder := f.lock(f.a, c.holder...)
		other := f.do(f.b, untilCancelled)
		local := f.do(f.a, func(context.Context) error {
			pass(0)
			assert.Len(f, f.b.saw(locker.EventGrant), 1, "the local waiter jumped the store's line")
			return nil
		}, c.waiter...)
		if c.revoke {
			require.NoError(f, f.b.Revoke(f.ctx, key))
		}
		pass(time.Millisecond)
		_ = holder.Unlock() // it has ended in some of the cases
		time.Sleep(time.Second)
		require.NoError(f, f.b.Close())
		assert.ErrorIs(f, other.wait(), locker.ErrClosed)
		require.NoError(f, local.wait())
	})
}

func TestHandedOverLeaseIsItsNewHoldersAlone(t *testing.T) {
	inFleet(t, func(f *fleet) {
		first := f.lock(f.a, locker.HoldAtMost(time.Second))
		second := f.do(f.a, untilCancelled)
		require.NoError(f, first.Unlock())
		require.NoError(f, first.Unlock())
		pass(3 * ttl)
		require.True(f, second.running())
		assert.Equal(f, 1, f.a.link.count(opTry))
		assert.ErrorIs(f, f.try(f.b), locker.ErrBusy)

		f.a.link.fail(lostRequest, opRenew)
		pass(ttl * 4 / 5)
		require.False(f, second.running(), "the loss timer must follow the key")
		assert.ErrorIs(f, second.err, locker.ErrLost)
	})
}

func TestReleaseWakesAWaiterWithNoTimePassing(t *testing.T) {
	inFleet(t, func(f *fleet) {
		holder := f.lock(f.a)
		waiter := f.do(f.b, nothing)
		pass(10 * ttl)
		assert.Less(f, f.b.link.count(opTry), 15, "tries in ten lease times")
		require.NoError(f, holder.Unlock())
		assert.False(f, waiter.running())
	})
}

func TestReleaseBetweenATryAndItsReplyStillWakes(t *testing.T) {
	inFleet(t, func(f *fleet) {
		holder := f.lock(f.a)
		f.b.link.failNext(opTry, slowReply(time.Second))
		waiter := f.do(f.b, nothing)
		require.NoError(f, holder.Unlock())
		pass(time.Second)
		assert.False(f, waiter.running())
	})
}

func TestLateRepeatedOrLostAdmissionsDoNoHarm(t *testing.T) {
	eachInFleet(t, map[string][]time.Duration{
		"late":     {time.Second},
		"repeated": {0, 0, time.Second, ttl},
		"lost":     {},
	}, func(f *fleet, delays []time.Duration) {
		f.a.link.delayAdmits(delays...)
		f.b.link.delayAdmits(delays...)
		holder := f.lock(f.start())
		order := f.lineUp(time.Second, f.a, f.b, f.a, f.b)
		require.NoError(f, holder.Unlock())
		assert.Equal(f, []int{0, 1, 2, 3}, order())
	})
}

func TestWaiterThatGivesUpLeavesItsPlaceToTheNextOfItsProcess(t *testing.T) {
	inFleet(t, func(f *fleet) {
		holder := f.lock(f.start())
		quitter := spawn(func() error { return f.a.Do(f.within(time.Second), key, f.mustNotRun) })
		order := f.lineUp(0, f.a, f.b)
		assert.ErrorIs(f, quitter.wait(), context.DeadlineExceeded)
		require.NoError(f, holder.Unlock())
		assert.Equal(f, []int{0, 1}, order())
	})
}

func TestDeadProcessDelaysOthersForAtMostALeaseTime(t *testing.T) {
	eachInFleet(t, map[string]bool{"holder": false, "waiter": true}, func(f *fleet, waiting bool) {
		var holder *locker.Lease
		if waiting {
			holder = f.lock(f.start())
		}
		f.do(f.a, untilCancelled)
		next := f.do(f.b, nothing)
		pass(ttl)
		f.a.link.fail(lostRequest)
		if waiting {
			require.NoError(f, holder.Unlock())
		}
		pass(ttl)
		assert.False(f, next.running())
	})
}

func TestWaitAtMostEndsInBusyOrAGrant(t *testing.T) {
	inFleet(t, func(f *fleet) {
		holder := f.lock(f.a)
		for _, p := range []*process{f.a, f.b} {
			for _, d := range []time.Duration{0, time.Second, 3 * ttl} {
				began := time.Now()
				assert.ErrorIs(f, p.Do(f.ctx, key, f.mustNotRun, locker.WaitAtMost(d)), locker.ErrBusy)
				assert.NoError(f, p.Do(f.ctx, key, f.mustNotRun, locker.WaitAtMost(d), locker.SkipIfBusy()))
				assert.Equal(f, 2*d, time.Since(began))
			}
		}
		waiter := f.do(f.b, nothing, locker.WaitAtMost(time.Second))
		require.NoError(f, holder.Unlock())
		require.NoError(f, waiter.wait())
		assert.NoError(f, f.b.Do(f.ctx, key, nothing, locker.WaitAtMost(time.Nanosecond)), "a free key is never busy")
	})
}

func TestLimitKeepsEveryPlaceInUse(t *testing.T) {
	const limit, jobs = 4, 40
	eachInFleet(t, map[string]int{"one process": 1, "two": 2}, func(f *fleet, processes int) {
		var inside atomic.Int64
		var calls []*call
		began := time.Now()
		for i := range jobs {
			calls = append(calls, f.do([]*process{f.a, f.b}[i%processes], func(ctx context.Context) error {
				defer inside.Add(-1)
				assert.LessOrEqual(f, inside.Add(1), int64(limit))
				assert.False(f, leaseOf(ctx).Exclusive())
				time.Sleep(time.Second)
				return nil
			}, locker.Limit(limit)))
		}
		for _, c := range calls {
			require.NoError(f, c.wait())
		}
		assert.Equal(f, jobs/limit*time.Second, time.Since(began))
	})
}

func TestWaiterDoesNotEnterOnTheLargerLimitOfOneThatLeft(t *testing.T) {
	inFleet(t, func(f *fleet) {
		first, second := f.lock(f.b, locker.Limit(2)), f.lock(f.b, locker.Limit(2))
		quitter := spawn(func() error { return f.a.Do(f.within(time.Second), key, f.mustNotRun, locker.Limit(2)) })
		alone := f.do(f.a, nothing)
		require.Error(f, quitter.wait())
		require.NoError(f, first.Unlock())
		assert.True(f, alone.running())
		require.NoError(f, second.Unlock())
		assert.False(f, alone.running())
	})
}

func TestWaiterWithALargerLimitEntersAfterAHandedOverLease(t *testing.T) {
	inFleet(t, func(f *fleet) {
		first, finish := f.lock(f.a), make(chan struct{})
		second := f.do(f.a, func(context.Context) error { <-finish; return nil })
		pass(time.Millisecond)
		third := f.do(f.a, nothing, locker.Limit(3))
		pass(time.Millisecond)
		require.NoError(f, first.Unlock())
		pass(time.Millisecond)
		assert.True(f, third.running())
		close(finish)
		assert.NoError(f, errors.Join(second.wait(), third.wait()))
	})
}
