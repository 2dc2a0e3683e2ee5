package asynqtest

import (
	"context"
	"fmt"
	"runtime"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/middleware/asynqlock"
)

// BenchmarkGrowth has every task wait, in a backlog or a sequence, and then times
// the drain. The time for each task and the memory should not depend on the size.
func BenchmarkGrowth(b *testing.B) {
	for _, shape := range []struct{ keys, each int }{{1, 10_000}, {1, 100_000}, {1, 1_000_000}, {1000, 3}, {10_000, 3}, {100_000, 3}} {
		for _, ordered := range []bool{false, true} {
			onEachRedisInTurn(b, fmt.Sprintf("keys=%d/each=%d/ordered=%t", shape.keys, shape.each, ordered), func(b *testing.B, f *fleet) {
				measureGrowth(b, f, shape.keys, shape.each, ordered)
			})
		}
	}
}

func measureGrowth(b *testing.B, f *fleet, keys, each int, ordered bool) {
	tasks, enqueue := keys*each, enqueueFunc(f.client.EnqueueContext)
	if ordered {
		enqueue = inOrder(f.client)
	}
	inParallel(b, tasks, func(i int) error {
		_, err := enqueue(b.Context(), asynq.NewTask(strconv.Itoa(i%keys), nil), asynq.Queue(f.queue), asynq.MaxRetry(0))
		return err
	})
	holder, leases := f.open(), make([]*locker.Lease, keys)
	inParallel(b, keys, func(i int) (err error) {
		leases[i], err = holder.Lock(b.Context(), strconv.Itoa(i))
		return err
	})

	var ran atomic.Int64
	handler := asynq.HandlerFunc(func(context.Context, *asynq.Task) error {
		ran.Add(1)
		return nil
	})
	before, began := memoryInUse(), time.Now()
	for range 2 {
		s := lockServer(f.queueSpec.RedisClient(b), f.config())
		require.NoError(b, s.Start(asynqlock.Singleton(f.open())(handler)))
		b.Cleanup(s.Shutdown)
	}
	awaitProgress(b, func() int { return f.stats().Pending })
	b.ReportMetric(time.Since(began).Seconds(), "step-aside-s")
	b.ReportMetric((memoryInUse()-before)/2/(1<<20), "MiB/server")

	began = time.Now()
	inParallel(b, keys, func(i int) error { return leases[i].Unlock() })
	awaitProgress(b, func() int { return tasks - int(ran.Load()) })
	b.ReportMetric(time.Since(began).Seconds(), "drain-s")
	b.ReportMetric(float64(time.Since(began).Microseconds())/float64(tasks), "µs/task")

	f.awaitEmptyQueue()
	require.EqualValues(b, tasks, ran.Load())
	require.Zero(b, f.stats().FailedTotal)
}

func inParallel(tb testing.TB, n int, call func(i int) error) {
	var calls errgroup.Group
	calls.SetLimit(16)
	for i := range n {
		calls.Go(func() error { return call(i) })
	}
	require.NoError(tb, calls.Wait())
}

// awaitProgress waits for as long as what is left keeps falling, until it is 0.
func awaitProgress(tb testing.TB, left func() int) {
	least, fell := left(), time.Now()
	for ; least > 0; time.Sleep(50 * time.Millisecond) {
		if now := left(); now < least {
			least, fell = now, time.Now()
		}
		require.Less(tb, time.Since(fell), waitTimeout, "%d are left", least)
	}
}

func memoryInUse() float64 {
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc + m.StackInuse)
}
