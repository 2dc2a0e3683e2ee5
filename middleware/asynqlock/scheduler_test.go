package asynqlock_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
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

const often = "@every 50ms"

// A schedulerFixture is asynq's Redis, a store, and what schedulers on them have reported.
type schedulerFixture struct {
	t     *testing.T
	mini  *miniredis.Miniredis
	redis *redis.Client
	store locker.Store

	mu       sync.Mutex
	enqueued []*asynq.TaskInfo
	failures []error
	lines    []string
}

func newSchedulerFixture(t *testing.T) *schedulerFixture {
	t.Parallel()
	d := &schedulerFixture{t: t, mini: miniredis.RunT(t), store: memlock.New()}
	d.redis = redis.NewClient(&redis.Options{Addr: d.mini.Addr()})
	t.Cleanup(func() { assert.NoError(t, d.redis.Close()) })
	return d
}

func (d *schedulerFixture) opts() *asynq.SchedulerOpts {
	return &asynq.SchedulerOpts{Logger: d, PostEnqueueFunc: func(info *asynq.TaskInfo, err error) {
		d.mu.Lock()
		defer d.mu.Unlock()
		if err != nil {
			d.failures = append(d.failures, err)
		} else {
			d.enqueued = append(d.enqueued, info)
		}
	}}
}

func (d *schedulerFixture) scheduler(opts *asynq.SchedulerOpts) *asynqlock.Scheduler {
	s := asynqlock.NewSchedulerFromRedisClient(lockerOn(d.t, d.store), d.redis, opts)
	d.t.Cleanup(s.Shutdown)
	return s
}

func (d *schedulerFixture) start(opts *asynq.SchedulerOpts, spec string, task *asynq.Task, taskOpts ...asynq.Option) *asynqlock.Scheduler {
	s := d.scheduler(opts)
	_, err := s.Register(spec, task, taskOpts...)
	require.NoError(d.t, err)
	require.NoError(d.t, s.Start())
	return s
}

// await returns the tasks enqueued by the time that cond, called under mu, holds.
func (d *schedulerFixture) await(cond func() bool) (enqueued []*asynq.TaskInfo) {
	d.t.Helper()
	require.Eventually(d.t, func() bool {
		d.mu.Lock()
		defer d.mu.Unlock()
		enqueued = slices.Clone(d.enqueued)
		return cond()
	}, 30*time.Second, 5*time.Millisecond)
	return enqueued
}

func (d *schedulerFixture) awaitTasks(n int) []*asynq.TaskInfo {
	return d.await(func() bool { return len(d.enqueued) >= n })
}

func (d *schedulerFixture) awaitLine(part string) {
	d.await(func() bool { return strings.Contains(strings.Join(d.lines, "\n"), part) })
}

func (d *schedulerFixture) inspector() *asynq.Inspector {
	return asynq.NewInspectorFromRedisClient(d.redis)
}

func (d *schedulerFixture) Debug(args ...any) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.lines = append(d.lines, fmt.Sprint(args...))
}
func (d *schedulerFixture) Info(args ...any)  { d.Debug(args...) }
func (d *schedulerFixture) Warn(args ...any)  { d.Debug(args...) }
func (d *schedulerFixture) Error(args ...any) { d.Debug(args...) }
func (d *schedulerFixture) Fatal(args ...any) { d.Debug(args...) }

// afterScript is a go-redis hook that can repeat a script or lose its reply.
type afterScript func(again func() error) error

func (afterScript) DialHook(next redis.DialHook) redis.DialHook { return next }
func (afterScript) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (h afterScript) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if err := next(ctx, cmd); err != nil || !strings.HasPrefix(cmd.Name(), "eval") || !strings.Contains(fmt.Sprint(cmd.Args()), "@tick:") {
			return err
		}
		return h(func() error { return next(ctx, cmd) })
	}
}

func TestHandlerSeesEachTickOfThreeSchedulersOnce(t *testing.T) {
	d := newSchedulerFixture(t)
	for range 3 {
		d.start(d.opts(), often, asynq.NewTask("report@tick:", nil))
	}
	ticks := make(chan time.Time, 10_000)
	srv := asynq.NewServerFromRedisClient(d.redis, asynq.Config{Logger: d, Concurrency: 1, TaskCheckInterval: 10 * time.Millisecond})
	require.NoError(t, srv.Start(asynq.HandlerFunc(func(ctx context.Context, _ *asynq.Task) error {
		tick, ok := asynqlock.Tick(ctx)
		assert.True(t, ok)
		ticks <- tick
		return nil
	})))
	defer srv.Shutdown()
	var last time.Time
	for range 10 {
		tick := <-ticks
		assert.True(t, tick.After(last), "%v after %v", tick, last)
		assert.Zero(t, tick.UnixMilli()%50)
		last = tick
	}
	_, ok := asynqlock.Tick(t.Context())
	assert.False(t, ok)
}

func TestScheduledTaskKeepsItsOptionsWhereverTheyWereGiven(t *testing.T) {
	deadline := time.Now().Add(time.Hour).Truncate(time.Second)
	opts := []asynq.Option{
		asynq.Queue("mail"), asynq.MaxRetry(3), asynq.Timeout(time.Minute), asynq.Deadline(deadline),
		asynq.Retention(time.Hour), asynq.Group("digest"), asynq.ProcessIn(time.Hour), asynq.TaskID("morning"),
	}
	for name, split := range map[string]int{"Register": 0, "NewTask": len(opts)} {
		t.Run(name, func(t *testing.T) {
			d := newSchedulerFixture(t)
			headers := map[string]string{"tenant": "7"}
			d.start(d.opts(), often, asynq.NewTaskWithHeaders("mail", []byte("hello"), headers, opts[:split]...), opts[split:]...)
			got, err := d.inspector().GetTaskInfo("mail", d.awaitTasks(1)[0].ID)
			require.NoError(t, err)
			assert.Regexp(t, `^morning@tick:\d{4}-`, got.ID)
			assert.Equal(t,
				[]any{"hello", headers, 3, time.Minute, time.Hour, "digest", asynq.TaskStateScheduled},
				[]any{string(got.Payload), got.Headers, got.MaxRetry, got.Timeout, got.Retention, got.Group, got.State})
			assert.WithinDuration(t, deadline, got.Deadline, 0)
		})
	}
}

func TestUniqueAndTaskIDHoldTicksBackWhileATaskIsUnfinished(t *testing.T) {
	for want, opt := range map[error]asynq.Option{asynq.ErrDuplicateTask: asynq.Unique(time.Hour), asynq.ErrTaskIDConflict: asynq.TaskID("x")} {
		t.Run(opt.String(), func(t *testing.T) {
			d := newSchedulerFixture(t)
			var handled atomic.Int64
			opts := d.opts()
			opts.EnqueueErrorHandler = func(*asynq.Task, []asynq.Option, error) { handled.Add(1) } //nolint:staticcheck // must still work
			d.start(opts, often, asynq.NewTask("report", nil, opt))
			tasks := d.await(func() bool { return len(d.failures) >= 3 && errors.Is(d.failures[2], want) })
			require.Len(t, tasks, 1)
			assert.GreaterOrEqual(t, handled.Load(), int64(2))
			require.NoError(t, d.inspector().DeleteTask("default", tasks[0].ID))
			d.awaitTasks(2)
		})
	}
}

func TestLostEnqueueReplyGivesOneTaskAndNoFailure(t *testing.T) {
	for _, opt := range []asynq.Option{asynq.MaxRetry(1), asynq.Unique(time.Hour), asynq.TaskID("x")} {
		t.Run(opt.String(), func(t *testing.T) {
			d := newSchedulerFixture(t)
			var lost atomic.Bool
			d.redis.AddHook(afterScript(func(func() error) error {
				if lost.CompareAndSwap(false, true) {
					return errors.New("the reply was lost")
				}
				return nil
			}))
			s := d.start(d.opts(), "@every 2s", asynq.NewTask("report", nil), opt)
			d.awaitTasks(1)
			s.Shutdown()
			d.awaitLine("the reply was lost")
			pending, err := d.inspector().ListPendingTasks("default")
			require.NoError(t, err)
			assert.Len(t, pending, len(d.enqueued))
			assert.Empty(t, d.failures)
		})
	}
}

func TestRepeatedEnqueueLeavesNoUniqueLockBehind(t *testing.T) {
	d := newSchedulerFixture(t)
	var repeated atomic.Bool
	d.redis.AddHook(afterScript(func(again func() error) error {
		if !repeated.CompareAndSwap(false, true) {
			return nil
		}
		for _, key := range d.mini.Keys() { // as asynq does when a retained task is done
			if strings.Contains(key, ":unique:") {
				d.mini.Del(key)
			}
		}
		return again()
	}))
	d.start(d.opts(), often, asynq.NewTask("report", []byte("x")), asynq.Unique(time.Hour))
	d.awaitTasks(2)
}

func TestEnqueueIsGivenUpAtTheNextTickAndLaterTicksGoOn(t *testing.T) {
	d := newSchedulerFixture(t)
	d.mini.SetError("ERR out of order")
	d.start(d.opts(), "@every 200ms", asynq.NewTask("report", nil))
	d.await(func() bool { return len(d.failures) > 0 && strings.Contains(d.failures[0].Error(), "out of order") })
	d.mini.SetError("")
	d.awaitTasks(1)
}

func TestReplicaThatCannotEnqueueLeavesTheTickToAnother(t *testing.T) {
	d, broken := newSchedulerFixture(t), miniredis.RunT(t)
	broken.SetError("ERR out of order")
	client := redis.NewClient(&redis.Options{Addr: broken.Addr()})
	t.Cleanup(func() { assert.NoError(t, client.Close()) })

	// The healthy replica starts once the broken one has the key, and stands by.
	const spec = "@every 2s"
	opts := d.opts()
	begun := make(chan time.Time, 1)
	opts.PreEnqueueFunc = func(*asynq.Task, []asynq.Option) {
		select {
		case begun <- time.Now().Truncate(2 * time.Second):
		default:
		}
	}
	s := asynqlock.NewSchedulerFromRedisClient(lockerOn(t, d.store), client, opts)
	t.Cleanup(s.Shutdown)
	_, err := s.Register(spec, asynq.NewTask("report", nil))
	require.NoError(t, err)
	require.NoError(t, s.Start())
	tick := <-begun
	d.start(d.opts(), spec, asynq.NewTask("report", nil))

	assert.Contains(t, d.awaitTasks(1)[0].ID, tick.UTC().Format("15:04:05"))
}

func TestPreEnqueueFuncCanChangeTheTaskAndItsOptions(t *testing.T) {
	d := newSchedulerFixture(t)
	opts := d.opts()
	opts.LogLevel = asynq.DebugLevel
	opts.PreEnqueueFunc = func(task *asynq.Task, opts []asynq.Option) {
		task.Headers()["trace"], opts[0] = "abc", asynq.Queue("changed")
	}
	d.start(opts, often, asynq.NewTaskWithHeaders("report", nil, map[string]string{}), asynq.Queue("first"))
	info := d.awaitTasks(1)[0]
	assert.Equal(t, "changed", info.Queue)
	d.awaitLine(info.ID)
}

func TestSchedulerLivesAsAsynqsDoes(t *testing.T) {
	d := newSchedulerFixture(t)
	opts := d.opts()
	opts.LogLevel = asynq.WarnLevel
	s := asynqlock.NewScheduler(lockerOn(t, d.store), asynq.RedisClientOpt{Addr: d.mini.Addr()}, opts)
	s.Shutdown() // does nothing before Start
	require.NoError(t, s.Ping())
	require.NoError(t, s.Start())
	assert.ErrorContains(t, s.Run(), "already running")
	id, err := s.Register(often, asynq.NewTask("report", nil))
	require.NoError(t, err)
	d.awaitTasks(1)
	require.NoError(t, s.Unregister(id))
	assert.ErrorContains(t, s.Unregister(id), "no entry")
	s.Shutdown()
	s.Shutdown()
	assert.ErrorContains(t, s.Start(), "already been stopped")
	assert.Empty(t, d.lines)
	d.await(func() bool { return d.mini.CurrentConnectionCount() == 0 })

	assert.ErrorContains(t, asynqlock.NewScheduler(lockerOn(t, d.store), nil, nil).Start(), "Redis connection is nil")
	assert.ErrorContains(t, asynqlock.NewSchedulerFromRedisClient(nil, d.redis, nil).Run(), "Locker is nil")
}

func TestSchedulerRunEndsWhenTheLockerIsClosed(t *testing.T) {
	d := newSchedulerFixture(t)
	locks := lockerOn(t, d.store)
	s := asynqlock.NewSchedulerFromRedisClient(locks, d.redis, d.opts())
	_, err := s.Register(often, asynq.NewTask("report", nil))
	require.NoError(t, err)
	require.NoError(t, locks.Close())
	assert.ErrorIs(t, s.Run(), locker.ErrClosed)
}
