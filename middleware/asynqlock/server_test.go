package asynqlock_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/locker/memlock"
	"github.com/joblock/joblock/middleware/asynqlock"
)

// A serverFixture is one Server of four slots, on a Redis and a store of its own.
// Its tasks are of the type "job".
type serverFixture struct {
	t         *testing.T
	redis     *redis.Client
	inspector *asynq.Inspector
	store     *memlock.Store
	locks     *locker.Locker
	cfg       asynq.Config
	job       asynq.HandlerFunc

	failures                 chan error
	returns, runs, stepAside atomic.Int32
}

func newServerFixture(t *testing.T) *serverFixture {
	t.Parallel()
	w := &serverFixture{t: t, store: memlock.New(), failures: make(chan error, 100)}
	w.redis = redis.NewClient(&redis.Options{Addr: miniredis.RunT(t).Addr()})
	t.Cleanup(func() { assert.NoError(t, w.redis.Close()) })
	w.inspector, w.locks = asynq.NewInspectorFromRedisClient(w.redis), lockerOn(t, w.store)
	w.job = func(context.Context, *asynq.Task) error { return nil }
	w.cfg = asynq.Config{
		Concurrency: 4, LogLevel: asynq.FatalLevel,
		ErrorHandler: asynq.ErrorHandlerFunc(func(_ context.Context, _ *asynq.Task, err error) { w.failures <- err }),
	}
	return w
}

func (w *serverFixture) start(middleware ...asynq.MiddlewareFunc) *asynqlock.Server {
	mux := asynq.NewServeMux()
	mux.Use(middleware...)
	mux.HandleFunc("job", func(ctx context.Context, task *asynq.Task) error {
		w.runs.Add(1)
		return w.job(ctx, task)
	})
	s := asynqlock.NewServerFromRedisClient(w.redis, w.cfg)
	require.NoError(w.t, s.Start(asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
		defer w.returns.Add(1)
		err := mux.ProcessTask(ctx, task)
		if errors.Is(err, asynqlock.ErrSteppedAside) {
			w.stepAside.Add(1)
		}
		return err
	})))
	w.t.Cleanup(s.Shutdown)
	return s
}

// enqueue returns the last task's ID.
func (w *serverFixture) enqueue(n int, opts ...asynq.Option) (id string) {
	for range n {
		info, err := asynq.NewClientFromRedisClient(w.redis).Enqueue(asynq.NewTask("job", nil), opts...)
		require.NoError(w.t, err)
		id = info.ID
	}
	return id
}

func (w *serverFixture) hold(key string) (release func()) {
	lease, err := lockerOn(w.t, w.store).Lock(w.t.Context(), key)
	require.NoError(w.t, err)
	release = func() { assert.NoError(w.t, lease.Unlock()) }
	w.t.Cleanup(release)
	return release
}

func (w *serverFixture) await(done func() bool) {
	w.t.Helper()
	require.Eventually(w.t, done, time.Minute, 10*time.Millisecond)
}

func (w *serverFixture) awaitCount(counter *atomic.Int32, n int32) {
	w.t.Helper()
	w.await(func() bool { return counter.Load() >= n })
}

func (w *serverFixture) awaitState(id string, state asynq.TaskState) (info *asynq.TaskInfo) {
	w.t.Helper()
	w.await(func() bool {
		var err error
		info, err = w.inspector.GetTaskInfo("default", id)
		return err == nil && info.State == state
	})
	return info
}

func (w *serverFixture) nextFailure() error {
	w.t.Helper()
	w.await(func() bool { return len(w.failures) > 0 })
	return <-w.failures
}

func TestCallbacksHearOfFailuresAndNotOfWaits(t *testing.T) {
	w := newServerFixture(t)
	type tenantKey struct{}
	harmless := errors.New("harmless")
	var judged, delayed atomic.Int32
	w.cfg.BaseContext = func() context.Context { return context.WithValue(context.Background(), tenantKey{}, "acme") }
	w.cfg.IsFailure = func(err error) bool { judged.Add(1); return !errors.Is(err, harmless) }
	w.cfg.RetryDelayFunc = func(int, error, *asynq.Task) time.Duration { delayed.Add(1); return 24 * time.Hour }
	w.job = func(ctx context.Context, _ *asynq.Task) error {
		return fmt.Errorf("%v: %w", ctx.Value(tenantKey{}), harmless)
	}
	release := w.hold("job")
	id := w.enqueue(6)
	w.start(asynqlock.Singleton(w.locks))
	w.awaitCount(&w.stepAside, 4)
	release()

	for range 6 {
		assert.EqualError(t, w.nextFailure(), "acme: harmless")
	}
	w.awaitCount(&delayed, 6)
	info := w.awaitState(id, asynq.TaskStateRetry)
	assert.Zero(t, info.Retried)
	assert.Greater(t, time.Until(info.NextProcessAt), 23*time.Hour)
	assert.EqualValues(t, 6, judged.Load())
	assert.EqualValues(t, 6, delayed.Load())
}

func TestHandlersOwnErrorsAreOrdinaryFailures(t *testing.T) {
	for _, err := range []error{locker.ErrBusy, locker.ErrClosed, asynqlock.ErrSteppedAside} {
		t.Run(err.Error(), func(t *testing.T) {
			w := newServerFixture(t)
			w.job = func(context.Context, *asynq.Task) error { return err }
			id := w.enqueue(1)
			w.start(asynqlock.Singleton(w.locks, locker.SkipIfBusy()))
			assert.ErrorIs(t, w.nextFailure(), err)
			assert.Equal(t, 1, w.awaitState(id, asynq.TaskStateRetry).Retried)
		})
	}
}

func TestStackedLocksAreAllGivenUpToStepAside(t *testing.T) {
	for name, outer := range map[string][]locker.LockOption{
		"inner wait ends":  nil,
		"outer lease ends": {locker.HoldAtMost(200 * time.Millisecond)},
	} {
		t.Run(name, func(t *testing.T) {
			w := newServerFixture(t)
			release := w.hold("job")
			w.enqueue(1, asynq.MaxRetry(0), asynq.Timeout(5*time.Second))
			w.start(asynqlock.PerKey(w.locks, asynqlock.Key("outer"), outer...), asynqlock.Singleton(w.locks))
			w.awaitCount(&w.stepAside, 1)
			releaseOuter := w.hold("outer")
			release()
			assert.Zero(t, w.runs.Load())
			releaseOuter()
			w.awaitCount(&w.runs, 1)
			assert.Empty(t, w.failures)
		})
	}
}

func TestSameKeyTwiceIsAMistakeAndNoWait(t *testing.T) {
	w := newServerFixture(t)
	w.enqueue(1)
	w.start(asynqlock.Singleton(w.locks), asynqlock.Singleton(w.locks))
	assert.ErrorIs(t, w.nextFailure(), locker.ErrNested)
}

func TestMiddlewareThatSwallowsErrorsLosesNoTask(t *testing.T) {
	w := newServerFixture(t)
	release := w.hold("job")
	w.enqueue(6)
	w.start(func(next asynq.Handler) asynq.Handler {
		return asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
			_ = next.ProcessTask(ctx, task)
			return nil
		})
	}, asynqlock.Singleton(w.locks))
	w.awaitCount(&w.returns, 4)
	release()
	w.awaitCount(&w.runs, 6)
}

func TestWaitEndsAtTheTasksDeadline(t *testing.T) {
	w := newServerFixture(t)
	w.hold("job")
	w.enqueue(1, asynq.MaxRetry(0), asynq.Deadline(time.Now().Add(2*time.Second)))
	w.enqueue(1, asynq.MaxRetry(0), asynq.Deadline(time.Now().Add(-time.Hour)))
	w.start(asynqlock.Singleton(w.locks))
	assert.ErrorIs(t, w.nextFailure(), context.DeadlineExceeded)
	assert.ErrorIs(t, w.nextFailure(), context.DeadlineExceeded)
	assert.Zero(t, w.runs.Load())
}

func TestTaskThatAnOperatorArchivesStaysThere(t *testing.T) {
	w := newServerFixture(t)
	w.hold("job")
	w.cfg.TaskCheckInterval = time.Second
	id := w.enqueue(1, asynq.Timeout(3*time.Second))
	s := w.start(asynqlock.Singleton(w.locks))
	w.awaitCount(&w.stepAside, 1)
	w.await(func() bool { return w.inspector.ArchiveTask("default", id) == nil })
	s.Shutdown()
	w.awaitState(id, asynq.TaskStateArchived)
}

func TestWaitingLeavesAnEarlierResultAsItWas(t *testing.T) {
	w := newServerFixture(t)
	w.cfg.RetryDelayFunc = func(int, error, *asynq.Task) time.Duration { return time.Hour }
	w.job = func(_ context.Context, task *asynq.Task) error {
		if w.runs.Load() > 1 {
			return nil
		}
		_, err := task.ResultWriter().Write([]byte("half done"))
		return errors.Join(err, errors.New("interrupted"))
	}
	id := w.enqueue(1, asynq.MaxRetry(1), asynq.Timeout(3*time.Second), asynq.Retention(time.Hour))
	w.start(asynqlock.Singleton(w.locks))
	assert.EqualError(t, w.nextFailure(), "interrupted")
	w.awaitState(id, asynq.TaskStateRetry)

	release, before := w.hold("job"), w.stepAside.Load()
	require.NoError(t, w.inspector.RunTask("default", id))
	w.awaitCount(&w.stepAside, before+1)
	release()
	assert.Equal(t, "half done", string(w.awaitState(id, asynq.TaskStateCompleted).Result))
}

func TestClosingTheLockerFirstCostsWaitersNothing(t *testing.T) {
	w := newServerFixture(t)
	w.hold("job")
	id := w.enqueue(1, asynq.MaxRetry(0))
	s := w.start(asynqlock.Singleton(w.locks))
	w.awaitState(id, asynq.TaskStateScheduled)
	require.NoError(t, w.locks.Close())
	later := w.enqueue(1, asynq.MaxRetry(0))
	w.awaitState(later, asynq.TaskStateScheduled)
	s.Shutdown()
	w.awaitState(id, asynq.TaskStateScheduled)
	assert.Empty(t, w.failures)
}

func TestOneSlotIsNeverKeptByAWaiter(t *testing.T) {
	w := newServerFixture(t)
	w.cfg.Concurrency = 1
	release := w.hold("job")
	w.enqueue(3)
	w.start(asynqlock.Singleton(w.locks))
	w.awaitCount(&w.stepAside, 3)
	release()
	w.awaitCount(&w.runs, 3)
}

func TestServerLivesAsAsynqsDoes(t *testing.T) {
	w := newServerFixture(t)
	s := asynqlock.NewServerFromRedisClient(w.redis, w.cfg)
	s.Stop()
	s.Shutdown()
	assert.ErrorContains(t, s.Start(nil), "nil handler")
	assert.NoError(t, s.Ping())

	ended, id := make(chan error), w.enqueue(1, asynq.Retention(time.Hour))
	go func() { ended <- s.Run(w.job) }()
	w.awaitState(id, asynq.TaskStateCompleted)
	assert.ErrorContains(t, s.Start(w.job), "already")

	s.Shutdown()
	s.Shutdown()
	assert.NoError(t, <-ended)
	assert.ErrorIs(t, s.Run(w.job), asynq.ErrServerClosed)
	assert.NoError(t, w.redis.Ping(t.Context()).Err(), "the caller's client was closed")
}

func TestUnknownAsynqMakesTasksWaitInTheirSlots(t *testing.T) {
	w := newServerFixture(t)
	release := w.hold("job")
	w.start(asynqlock.Singleton(w.locks)).Dispatcher().Unrecognized(false)
	id := w.enqueue(1, asynq.MaxRetry(0))
	w.awaitState(id, asynq.TaskStateActive)
	assert.Never(t, func() bool { return w.returns.Load() > 0 }, time.Second, 10*time.Millisecond)
	release()
	w.awaitCount(&w.runs, 1)
}
