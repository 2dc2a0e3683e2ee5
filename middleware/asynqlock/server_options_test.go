package asynqlock_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/middleware/asynqlock"
)

func TestSkipIfBusySkipsWithoutSteppingAside(t *testing.T) {
	w := newServerFixture(t)
	w.hold("job")
	id := w.enqueue(10, asynq.Retention(time.Hour))
	w.start(asynqlock.Singleton(w.locks, locker.SkipIfBusy()))
	w.awaitCount(&w.returns, 10)
	w.awaitState(id, asynq.TaskStateCompleted)
	assert.Zero(t, w.runs.Load())
	assert.Zero(t, w.stepAside.Load())
}

func TestSkipIsReportedOnceAndAfterItsWait(t *testing.T) {
	w := newServerFixture(t)
	var waits, skips atomic.Int32
	locks, err := locker.Open(t.Context(), w.store, locker.WithObserver(locker.ObserverFunc(func(_ context.Context, e locker.Event) {
		switch e.Kind {
		case locker.EventWait:
			assert.Equal(t, "job", e.Key)
			waits.Add(1)
		case locker.EventSkip:
			skips.Add(1)
		}
	})))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, locks.Close()) })
	w.hold("job")
	id, began := w.enqueue(1, asynq.Retention(time.Hour)), time.Now()
	w.start(asynqlock.Singleton(locks, locker.SkipIfBusy(), locker.WaitAtMost(time.Second)))
	w.awaitState(id, asynq.TaskStateCompleted)
	assert.GreaterOrEqual(t, time.Since(began), time.Second)
	assert.EqualValues(t, 1, skips.Load())
	assert.Positive(t, waits.Load())
	assert.Zero(t, w.runs.Load())
}

func TestWaitAtMostCountsTheTimeAside(t *testing.T) {
	w := newServerFixture(t)
	w.hold("job")
	id := w.enqueue(1, asynq.MaxRetry(0), asynq.Timeout(3*time.Second))
	began := time.Now()
	w.start(asynqlock.Singleton(w.locks, locker.WaitAtMost(time.Second)))

	assert.ErrorIs(t, w.nextFailure(), locker.ErrBusy)
	assert.GreaterOrEqual(t, time.Since(began), time.Second-time.Millisecond)
	assert.Positive(t, w.stepAside.Load())
	info := w.awaitState(id, asynq.TaskStateArchived)
	assert.Contains(t, info.LastErr, "busy")
	assert.Empty(t, info.Result)
}

func TestLimitMayFillEverySlot(t *testing.T) {
	w := newServerFixture(t)
	finish := make(chan struct{})
	defer close(finish)
	w.job = func(context.Context, *asynq.Task) error { <-finish; return nil }
	w.enqueue(4)
	w.start(asynqlock.Singleton(w.locks, locker.Limit(4)))
	w.awaitCount(&w.runs, 4)
}

func TestHoldAtMostFailsTheHandlerThatItEnds(t *testing.T) {
	w := newServerFixture(t)
	w.job = func(ctx context.Context, _ *asynq.Task) error { <-ctx.Done(); return ctx.Err() }
	w.enqueue(1)
	w.start(asynqlock.Singleton(w.locks, locker.HoldAtMost(300*time.Millisecond)))
	assert.ErrorIs(t, w.nextFailure(), locker.ErrHeldTooLong)
}

func TestHoldAtMostCountsFromTheStartOfATaskThatWaited(t *testing.T) {
	w := newServerFixture(t)
	release := w.hold("job")
	w.enqueue(1, asynq.MaxRetry(0))
	w.start(func(next asynq.Handler) asynq.Handler {
		return asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
			time.Sleep(1500 * time.Millisecond)
			return next.ProcessTask(ctx, task)
		})
	}, asynqlock.Singleton(w.locks, locker.HoldAtMost(time.Second)))
	w.awaitCount(&w.stepAside, 1)
	release()
	w.awaitCount(&w.runs, 1)
	assert.Empty(t, w.failures)
}
