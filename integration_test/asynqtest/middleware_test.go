package asynqtest

import (
	"context"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/middleware/asynqlock"
)

func TestTasksWithoutRetriesAllRunAndNoneOverlap(t *testing.T) {
	onEachServer(t, func(_ *testing.T, f *fleet, kind serverKind) {
		f.enqueue(200, "hot", 2*time.Millisecond, asynq.MaxRetry(0))
		f.start(kind, f.quickConfig(), f.singleton())
		f.start(kind, f.quickConfig(), f.singleton())
		f.awaitEmptyQueue()
		f.assertClean()
	})
}

func TestTasksOverlapWithoutTheMiddleware(t *testing.T) {
	t.Parallel()
	f := newFleet(t, onRedis())
	f.enqueue(20, "hot", time.Second)
	f.start(stockServer, f.quickConfig(), func(next asynq.Handler) asynq.Handler { return next })
	f.awaitEmptyQueue()
	assert.Positive(t, f.read(func() int { return f.overlaps }))
}

// hangFirst keeps the first call, under its key and deaf to its context, until
// the test lets it go. It counts as a run on key meanwhile.
func (f *fleet) hangFirst(lock asynq.MiddlewareFunc, hung chan<- struct{}, letGo <-chan struct{}) asynq.MiddlewareFunc {
	return func(next asynq.Handler) asynq.Handler {
		return lock(asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
			select {
			case hung <- struct{}{}:
			default:
				return next.ProcessTask(ctx, task)
			}
			f.read(func() int { f.inside[task.Type()]++; return 0 })
			select {
			case <-letGo:
			case <-f.tb.Context().Done():
			}
			f.read(func() int { f.inside[task.Type()]--; return 0 })
			return ctx.Err()
		}))
	}
}

func TestRetryWaitsForATimedOutRunThatIsStillGoing(t *testing.T) {
	onEachServer(t, func(t *testing.T, f *fleet, kind serverKind) {
		hung, letGo := make(chan struct{}, 1), make(chan struct{})
		f.start(kind, f.quickConfig(), f.hangFirst(f.singleton(), hung, letGo))
		f.start(kind, f.quickConfig(), f.hangFirst(f.singleton(), hung, letGo))
		f.enqueue(1, "hot", 0, asynq.Timeout(2*time.Second))

		f.await("the first run had begun", func() bool { return len(hung) == 1 })
		arrivals := f.arrivals.Load()
		f.await("the retry had arrived", func() bool { return f.arrivals.Load() > arrivals })
		time.Sleep(500 * time.Millisecond)
		assert.Zero(t, f.started(), "the retry ran beside the first run")

		close(letGo)
		f.awaitEmptyQueue()
		assert.Equal(t, 1, f.started())
		assert.Zero(t, f.read(func() int { return f.overlaps }))
		assert.ErrorIs(t, f.failed()[0], context.DeadlineExceeded)
	})
}

func TestStoreOutageIsNoReasonToSkip(t *testing.T) {
	onEachServer(t, func(t *testing.T, f *fleet, kind serverKind) {
		network := servers.NewNetwork(t)
		locks := f.spec.Through(network).Open(t, quietLocks)
		network.Refuse()
		f.start(kind, f.quickConfig(), asynqlock.Singleton(locks, locker.SkipIfBusy()))
		f.enqueue(1, "hot", 0, asynq.MaxRetry(1000))

		f.await("the task had come back", func() bool { return f.arrivals.Load() >= 2 })
		assert.Zero(t, f.started())
		assert.Equal(t, 1, f.stats().Size)
		for _, err := range f.failed() {
			assert.NotErrorIs(t, err, locker.ErrBusy)
		}

		network.Heal()
		f.awaitEmptyQueue()
		assert.Equal(t, 1, f.started())
	})
}

func TestShutdownWhileHoldingAndWaitingLosesNothing(t *testing.T) {
	onEachServer(t, func(t *testing.T, f *fleet, kind serverKind) {
		hung, letGo := make(chan struct{}, 1), make(chan struct{})
		locks, cfg := f.open(), f.quickConfig()
		cfg.ShutdownTimeout = time.Second
		leaving := f.start(kind, cfg, f.hangFirst(asynqlock.Singleton(locks), hung, letGo))
		f.enqueue(15, "hot", time.Millisecond, asynq.MaxRetry(0))
		f.await("the slots were taken", func() bool { return len(hung) == 1 && f.arrivals.Load() >= 10 })

		leaving.Shutdown()
		arrivals := f.arrivals.Load()
		f.start(kind, f.quickConfig(), f.singleton())
		f.await("the next worker had taken over", func() bool { return f.arrivals.Load() > arrivals })
		time.Sleep(500 * time.Millisecond)
		assert.Zero(t, f.started(), "a task ran beside the abandoned handler")

		close(letGo)
		require.NoError(t, locks.Close())
		f.awaitEmptyQueue()
		f.assertClean()
	})
}

// This is the price of the middleware alone, which the docs state.
func TestWaitingOnAStockServerUsesUpTheTimeout(t *testing.T) {
	t.Parallel()
	f := newFleet(t, onRedis())
	f.holdHot()
	f.enqueue(1, "hot", 0, asynq.MaxRetry(0), asynq.Timeout(time.Second))
	f.start(stockServer, f.quickConfig(), f.singleton())
	f.await("the task was archived", func() bool { return f.stats().Archived == 1 })
	assert.ErrorIs(t, f.failed()[0], context.DeadlineExceeded)
	assert.Zero(t, f.started())
}

func TestSkipIfBusyDoesNotSkipATasksOwnNextRun(t *testing.T) {
	for name, interrupt := range map[string]func(*fleet, server){
		"cancelled": func(f *fleet, _ server) {
			f.await("the first run had failed", func() bool {
				return len(f.failed()) > 0 || f.inspector.CancelProcessing(f.enqueued[0]) != nil
			})
		},
		"shut down": func(_ *fleet, s server) { s.Shutdown() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for name, kind := range serverKinds {
				t.Run(name, func(t *testing.T) {
					onEachRedis(t, func(t *testing.T, f *fleet) {
						hung, letGo := make(chan struct{}, 1), make(chan struct{})
						cfg := f.quickConfig()
						cfg.ShutdownTimeout = time.Millisecond
						first := f.start(kind, cfg, f.hangFirst(asynqlock.Singleton(f.open(), locker.SkipIfBusy()), hung, letGo))
						f.enqueue(1, "hot", 0)
						f.await("the first run had begun", func() bool { return len(hung) == 1 })
						interrupt(f, first)
						f.start(kind, cfg, asynqlock.Singleton(f.open(), locker.SkipIfBusy()))
						f.await("the task had come back", func() bool { return f.arrivals.Load() >= 2 })
						time.Sleep(time.Second)
						assert.Equal(t, 1, f.stats().Size, "the task was dropped")

						close(letGo)
						f.awaitEmptyQueue()
						assert.Equal(t, 1, f.started())
						assert.Zero(t, f.read(func() int { return f.overlaps }))
					})
				})
			}
		})
	}
}

func TestSilentStoreAtUnlockDoesNotUseUpTheTimeout(t *testing.T) {
	onEachServer(t, func(t *testing.T, f *fleet, kind serverKind) {
		network := servers.NewNetwork(t)
		lock := asynqlock.Singleton(f.spec.Through(network).Open(t, quietLocks))
		f.enqueue(1, "hot", 0, asynq.Timeout(4*time.Second))
		f.start(kind, f.config(), func(next asynq.Handler) asynq.Handler {
			return lock(asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
				deadline, _ := ctx.Deadline()
				time.Sleep(time.Until(deadline) - 2500*time.Millisecond)
				network.Hold(servers.Both)
				time.AfterFunc(3*time.Second, network.Heal)
				return next.ProcessTask(ctx, task)
			}))
		})
		f.await("the task had ended", func() bool { return f.stats().ProcessedTotal == 1 })
		f.assertClean()
		f.holdHot()
	})
}
