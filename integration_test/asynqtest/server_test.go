package asynqtest

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/stretchr/testify/assert"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/middleware/asynqlock"
)

func TestOtherKeysRunWhileABacklogWaits(t *testing.T) {
	onEachStore(t, func(_ *testing.T, f *fleet) {
		release := f.holdHot()
		f.enqueue(30, "hot", time.Millisecond, asynq.MaxRetry(0))
		f.enqueue(30, "hot", time.Millisecond)
		for i := range 30 {
			f.enqueue(1, strconv.Itoa(i), 0)
		}
		f.start(lockServer, f.config(), f.singleton())
		f.start(lockServer, f.config(), f.singleton())
		f.await("the other keys had run", func() bool { return f.started() == 30 })

		release()
		f.awaitEmptyQueue()
		f.assertClean()
	})
}

func TestWaitMayOutlastTheTimeout(t *testing.T) {
	onEachStore(t, func(_ *testing.T, f *fleet) {
		release := f.holdHot()
		f.enqueue(3, "hot", 0, asynq.MaxRetry(0), asynq.Timeout(3*time.Second))
		f.enqueue(3, "hot", 0, asynq.Timeout(3*time.Second))
		f.start(lockServer, f.config(), f.singleton())
		f.await("the tasks had arrived", func() bool { return f.arrivals.Load() >= 6 })
		time.Sleep(4 * time.Second)
		release()
		f.awaitEmptyQueue()
		f.assertClean()
	})
}

func TestTaskThatWaitedStillHasTimeForItsWork(t *testing.T) {
	t.Parallel()
	f := newFleet(t, onRedis())
	f.enqueue(3, "hot", 2200*time.Millisecond, asynq.MaxRetry(0), asynq.Timeout(4*time.Second))
	f.start(lockServer, f.config(), f.singleton())
	f.awaitFinished("hot", 3)
	f.assertClean()
}

func TestTaskOnItsLastRetryIsNotArchivedForWaiting(t *testing.T) {
	t.Parallel()
	f := newFleet(t, onRedis())
	release, lock, broken := f.holdHot(), f.singleton(), errors.New("broken")
	f.enqueue(12, "hot", 0, asynq.MaxRetry(1))
	f.start(lockServer, f.quickConfig(), func(next asynq.Handler) asynq.Handler {
		return asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
			if n, _ := asynq.GetRetryCount(ctx); n == 0 {
				return broken
			}
			return lock(next).ProcessTask(ctx, task)
		})
	})
	f.await("all had waited", func() bool { return len(f.failed()) == 12 && f.stepAsides.Load() >= 12 })
	release()
	f.awaitEmptyQueue()
	assert.Equal(t, 12, f.started())
	assert.Len(t, f.failed(), 12)
}

func TestTaskKeepsItsUniquenessWhileAside(t *testing.T) {
	t.Parallel()
	f := newFleet(t, onRedis())
	release := f.holdHot()
	f.enqueue(1, "hot", 0, asynq.Unique(time.Hour), asynq.MaxRetry(0), asynq.Timeout(3*time.Second), asynq.Retention(time.Hour))
	f.start(lockServer, f.config(), f.singleton())
	f.await("the task had stepped aside", func() bool { return f.stepAsides.Load() > 0 })

	_, err := f.client.Enqueue(asynq.NewTask("hot", []byte("0s")), asynq.Queue(f.queue), asynq.Unique(time.Hour))
	assert.ErrorIs(t, err, asynq.ErrDuplicateTask)
	assert.Zero(t, f.stats().Completed)

	release()
	f.await("the task was completed", func() bool { return f.stats().Completed == 1 })
	f.assertClean()
	assert.Empty(t, f.task(f.enqueued[0]).Result)
}

func TestStoreOutageSpendsNoRetry(t *testing.T) {
	onEachStore(t, func(t *testing.T, f *fleet) {
		network := servers.NewNetwork(t)
		locks := f.spec.Through(network).Open(t, quietLocks)
		network.BlackHole(servers.Both)
		f.enqueue(2, "hot", 0, asynq.MaxRetry(0), asynq.Timeout(3*time.Second))
		f.enqueue(2, "other", 0, asynq.Timeout(3*time.Second))
		f.start(lockServer, f.config(), asynqlock.Singleton(locks))
		f.await("the tasks had arrived", func() bool { return f.arrivals.Load() >= 4 })
		time.Sleep(4 * time.Second)
		assert.Zero(t, f.started())

		network.Heal()
		f.awaitEmptyQueue()
		f.assertClean()
	})
}

// Unlocking the outer key takes two store timeouts, which is more than the task has.
func TestStoreOutageBetweenStackedLocksSpendsNoRetry(t *testing.T) {
	t.Parallel()
	f := newFleet(t, onRedis())
	network := servers.NewNetwork(t)
	locks := f.spec.Through(network).Open(t, quietLocks)
	var cut atomic.Bool
	f.enqueue(1, "hot", 0, asynq.Timeout(3*time.Second))
	f.start(lockServer, f.config(), func(next asynq.Handler) asynq.Handler {
		inner := asynqlock.Singleton(locks)(next)
		return asynqlock.PerKey(locks, asynqlock.Key("outer"))(asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
			if !cut.Swap(true) {
				network.Hold(servers.Both)
			}
			return inner.ProcessTask(ctx, task)
		}))
	})
	f.await("the outer key was held", cut.Load)
	time.Sleep(4 * time.Second)
	network.Heal()
	f.awaitFinished("hot", 1)
	f.assertClean()
}

func TestShutdownDoesNotWaitForWaiters(t *testing.T) {
	onEachStore(t, func(t *testing.T, f *fleet) {
		f.holdHot()
		f.enqueue(10, "hot", 0, asynq.MaxRetry(0))
		f.enqueue(10, "hot", 0)
		cfg := f.config()
		cfg.ShutdownTimeout = waitTimeout
		s := f.start(lockServer, cfg, f.singleton())
		f.awaitWaiting(20)

		began := time.Now()
		s.Shutdown()
		assert.Less(t, time.Since(began), waitTimeout/2)
		assert.Equal(t, 20, f.stats().Scheduled)
		assert.Empty(t, f.failed())
	})
}

func TestTaskCheckIntervalDelaysNewTasksAndNotWaitingOnes(t *testing.T) {
	onEachRedis(t, func(t *testing.T, f *fleet) {
		cfg := f.config()
		cfg.TaskCheckInterval = time.Hour
		release := f.holdHot()
		f.enqueue(5, "hot", 0)
		f.start(lockServer, cfg, f.singleton())
		f.awaitWaiting(5)
		release()
		f.awaitEmptyQueue()

		time.Sleep(time.Second)
		f.enqueue(1, "other", 0)
		time.Sleep(2 * time.Second)
		assert.Equal(t, 1, f.stats().Pending)
	})
}

func TestSlowErrorHandlerHoldsUpNoWaitingTask(t *testing.T) {
	t.Parallel()
	f := newFleet(t, onRedis())
	release, cfg := f.holdHot(), f.config()
	handling := make(chan struct{})
	cfg.ErrorHandler = asynq.ErrorHandlerFunc(func(context.Context, *asynq.Task, error) {
		close(handling)
		<-t.Context().Done()
	})
	f.enqueue(1, "slow", 2*time.Second, asynq.Timeout(time.Second))
	f.start(lockServer, cfg, f.singleton())
	<-handling
	f.enqueue(1, "hot", 0)
	f.awaitWaiting(1)
	release()
	assert.Eventually(t, func() bool { return f.started() == 2 }, 15*time.Second, 10*time.Millisecond)
}

func TestKeyThatIsHadDoesNotCancelTheStepAsideForAnother(t *testing.T) {
	t.Parallel()
	f := newFleet(t, onRedis())
	release, locks := f.holdHot(), f.open()
	f.enqueue(1, "hot", 0, asynq.MaxRetry(0))
	f.start(lockServer, f.config(), func(next asynq.Handler) asynq.Handler {
		other := asynqlock.PerKey(locks, asynqlock.Key("other"))(asynq.HandlerFunc(func(context.Context, *asynq.Task) error { return nil }))
		return asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
			err := asynqlock.Singleton(locks)(next).ProcessTask(ctx, task)
			if err == nil { // a slow answer for the other key would have it step aside, and do its work again
				return nil
			}
			return errors.Join(err, other.ProcessTask(ctx, task))
		})
	})
	f.awaitWaiting(1)
	release()
	f.awaitEmptyQueue()
	f.assertClean()
}

func TestSkipIfBusyDoesNotSkipAnInterruptedTaskForAnotherHolder(t *testing.T) {
	t.Parallel()
	f := newFleet(t, onRedis())
	hung, letGo := make(chan struct{}, 1), make(chan struct{})
	cfg := f.config()
	cfg.ShutdownTimeout = time.Millisecond
	first := f.start(lockServer, cfg, f.hangFirst(asynqlock.Singleton(f.open(), locker.SkipIfBusy()), hung, letGo))
	f.enqueue(1, "hot", 0)
	f.await("the first run had begun", func() bool { return len(hung) == 1 })
	first.Shutdown()
	close(letGo)
	release := f.holdHot()
	f.start(lockServer, cfg, asynqlock.Singleton(f.open(), locker.SkipIfBusy()))
	f.awaitWaiting(1)
	release()
	f.awaitFinished("hot", 1)
}
