package asynqtest

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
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
	release := f.holdKeys(b, keys)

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
	release()
	awaitProgress(b, func() int { return tasks - int(ran.Load()) })
	b.ReportMetric(time.Since(began).Seconds(), "drain-s")
	b.ReportMetric(float64(time.Since(began).Microseconds())/float64(tasks), "µs/task")

	f.awaitEmptyQueue()
	require.EqualValues(b, tasks, ran.Load())
	require.Zero(b, f.stats().FailedTotal)
}

// holdKeys takes the keys "0" to n-1 for an hour, without a Locker. One would renew
// them every two seconds, and for 100,000 keys that alone keeps a Redis busy.
func (f *fleet) holdKeys(b *testing.B, n int) (release func()) {
	session, err := f.spec.Store(b).Open(b.Context(), locker.SessionConfig{
		ID: rand.Text()[:16], Holder: "benchmark", TTL: time.Hour, Timeout: waitTimeout, Logger: slog.Default(),
		Admit: func(locker.ClaimID, int64) {}, Recheck: func() {},
	})
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, session.Close()) })
	claim := func(i int) locker.Claim {
		return locker.Claim{ID: locker.ClaimID(i + 1), Key: strconv.Itoa(i), Limit: 1}
	}
	inParallel(b, n, func(i int) error {
		answer, err := session.Try(b.Context(), claim(i))
		if err == nil && answer.Standing != locker.Held {
			return fmt.Errorf("the key %d is not free", i)
		}
		return err
	})
	return func() { inParallel(b, n, func(i int) error { return session.Release(b.Context(), claim(i)) }) }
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
