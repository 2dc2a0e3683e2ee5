package locker_test

import (
	"context"
	"errors"
	"runtime"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/locker/memlock"
)

func heapInUse() int64 {
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestTenThousandLeasesCostNoGoroutineAndTwoKiBEach(t *testing.T) {
	const n = 10_000
	inFleet(t, func(f *fleet) {
		p := f.start(locker.WithObserver(nil))
		leases := make([]*locker.Lease, n)
		goroutines, heap := runtime.NumGoroutine(), heapInUse()
		for i := range leases {
			var err error
			leases[i], err = p.Lock(f.ctx, strconv.Itoa(i))
			require.NoError(f, err)
			leases[i].Context().Done()
		}
		pass(2 * ttl)
		each := (heapInUse() - heap) / n
		f.Logf("%d bytes for each lease, with its context and the store's record", each)
		assert.LessOrEqual(f, each, int64(2048))
		assert.Less(f, runtime.NumGoroutine()-goroutines, 10)
		assert.LessOrEqual(f, p.link.count(opRenew), 1+10*10, "ten calls in each of ten periods")
		for _, lease := range leases {
			require.NoError(f, lease.Unlock())
		}
		assert.Zero(f, p.Kept())
	})
}

func TestUsedKeysLeaveNothingOnTheHeap(t *testing.T) {
	const n = 10_000
	l, err := locker.Open(t.Context(), memlock.New())
	require.NoError(t, err)
	defer func() { assert.NoError(t, l.Close()) }()
	heap := heapInUse()
	for i := range n {
		require.NoError(t, l.Do(t.Context(), strconv.Itoa(i), nothing, locker.HoldAtMost(time.Hour)))
	}
	assert.Less(t, (heapInUse()-heap)/n, int64(16), "bytes kept for each key")
}

func TestAbandonedWaitsLeaveNothing(t *testing.T) {
	inFleet(t, func(f *fleet) {
		holder := f.lock(f.b)
		goroutines := runtime.NumGoroutine()
		for range 2000 {
			require.ErrorIs(f, f.a.Do(f.within(time.Millisecond), key, f.mustNotRun), context.DeadlineExceeded)
		}
		pass(0)
		assert.Zero(f, f.a.Kept())
		assert.Less(f, runtime.NumGoroutine()-goroutines, 10)
		require.NoError(f, holder.Unlock())
		assert.NoError(f, f.try(f.b))
	})
}

// On the real clock, so that Close meets callers at any point.
func TestNoGoroutineOutlivesClose(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	store := memlock.New()
	ps := []*process{openProcess(t, store), openProcess(t, store)}
	var counts [2]int // guarded by the keys alone
	var warm, workers sync.WaitGroup
	for i := range 16 {
		warm.Add(1)
		workers.Go(func() {
			k := i / 2 % 2
			opts := [][]locker.LockOption{nil, {locker.SkipIfBusy()}, {locker.WaitAtMost(time.Microsecond)}, {locker.HoldAtMost(time.Hour)}}[i/4]
			for round := 0; ; round++ {
				if round == 50 {
					warm.Done()
				}
				err := ps[i%2].Do(t.Context(), strconv.Itoa(k), func(context.Context) error { counts[k]++; return nil }, opts...)
				if errors.Is(err, locker.ErrClosed) {
					return
				}
				assert.True(t, err == nil || errors.Is(err, locker.ErrBusy), "%v", err)
			}
		})
	}
	warm.Wait()
	require.NoError(t, errors.Join(ps[0].Close(), ps[1].Close()))
	workers.Wait()
	for _, p := range ps {
		p.checkIdle(t)
	}
	assert.Equal(t, len(ps[0].saw(locker.EventJob))+len(ps[1].saw(locker.EventJob)), counts[0]+counts[1])
}
