package asynqtest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/middleware/asynqlock"
)

var errBroken = errors.New("broken")

// failing fails a task after each run for which fails returns true.
func failing(lock asynq.MiddlewareFunc, fails func(id string, retried int) bool) asynq.MiddlewareFunc {
	return func(next asynq.Handler) asynq.Handler {
		return lock(asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
			id, _ := asynq.GetTaskID(ctx)
			retried, _ := asynq.GetRetryCount(ctx)
			if err := next.ProcessTask(ctx, task); err != nil || !fails(id, retried) {
				return err
			}
			return errBroken
		}))
	}
}

func TestTasksRunInOrderThroughRetriesAndOtherHolders(t *testing.T) {
	onEachStore(t, func(t *testing.T, f *fleet) {
		f.takeTurns("a", 5*time.Millisecond)
		a := f.enqueueInOrder(30, "a", 0, asynq.Retention(time.Hour))
		b := f.enqueueInOrder(30, "b", 0)
		assert.Equal(t, 2, f.stats().Pending, "only the heads are pending")
		for range 2 {
			f.start(lockServer, f.quickConfig(), failing(f.singleton(), func(id string, retried int) bool { return id == a[7] && retried < 2 }))
		}
		b = append(b, f.enqueueInOrder(30, "b", 0)...)
		f.awaitFinished("a", 32)
		f.awaitFinished("b", 60)
		assert.Equal(t, slices.Concat(a[:8], a[7:8], a[7:]), f.ranAmong(a))
		assert.Equal(t, b, f.ranAmong(b))
		f.awaitNothingLeft()
	})
}

func TestArchivedTaskHaltsItsKeyLoudly(t *testing.T) {
	for name, mend := range map[string]func(*asynq.Inspector, string, string) error{
		"until it is run": (*asynq.Inspector).RunTask, "until it is deleted": (*asynq.Inspector).DeleteTask,
	} {
		t.Run(name, func(t *testing.T) {
			onEachRedis(t, func(t *testing.T, f *fleet) {
				var mended atomic.Bool
				var reported atomic.Pointer[locker.Event]
				locks := f.spec.Open(t, locker.WithObserver(locker.ObserverFunc(func(_ context.Context, e locker.Event) {
					if e.Kind == locker.EventBacklog {
						reported.Store(&e)
					}
				})))
				began := time.Now()
				ids := f.enqueueInOrder(5, "hot", 0, asynq.MaxRetry(0))
				f.start(lockServer, f.config(), failing(asynqlock.Singleton(locks), func(id string, _ int) bool { return id == ids[1] && !mended.Load() }))
				f.await("the halt was logged", func() bool {
					return strings.Contains(f.logged(), fmt.Sprintf("key %q of queue %q is halted until its archived task %q", "hot", f.queue, ids[1]))
				})
				f.await("the halt was reported", func() bool { e := reported.Load(); return e != nil && e.Halted == 1 })
				assert.Equal(t, 3, reported.Load().Waiting)
				assert.Positive(t, reported.Load().Duration)
				backlogs := f.backlogs()
				require.Len(t, backlogs, 1)
				assert.WithinRange(t, backlogs[0].Since, began, time.Now())
				assert.Equal(t, asynqlock.BacklogInfo{Queue: f.queue, Key: "hot", Waiting: 3, Since: backlogs[0].Since, HaltedBy: ids[1]}, backlogs[0])

				_, err := f.inspector.RunAllScheduledTasks(f.queue)
				require.NoError(t, err)
				f.awaitWaiting(3)
				assert.Equal(t, ids[:2], f.ran(), "followers ran out of turn")

				mended.Store(true)
				require.NoError(t, mend(f.inspector, f.queue, ids[1]))
				f.awaitEmptyQueue()
				assert.Equal(t, ids, slices.Compact(f.ran()))
				f.await("the end was reported", func() bool { return *reported.Load() == locker.Event{Kind: locker.EventBacklog, Queue: f.queue} })
				f.awaitNothingLeft()
			})
		})
	}
}

func TestFullArchiveDoesNotDropTheTaskThatHaltsAKey(t *testing.T) {
	t.Parallel()
	f := newFleet(t, onRedis())
	ids := f.enqueueInOrder(2, "hot", 0)
	require.NoError(t, f.inspector.ArchiveTask(f.queue, ids[0]))
	archive := "asynq:{" + f.queue + "}:archived"
	longAgo := float64(time.Now().AddDate(0, 0, -89).Unix())
	require.NoError(t, f.redis.ZAdd(t.Context(), archive, redis.Z{Member: ids[0], Score: longAgo}).Err())
	f.start(lockServer, f.config(), f.singleton())
	f.await("the task was newer than any other in the archive", func() bool {
		return f.redis.ZScore(t.Context(), archive, ids[0]).Val() > float64(time.Now().Add(time.Hour).Unix())
	})
	assert.Zero(t, f.started())
}

func TestHeadThatAStockServerFinishesIsNoticed(t *testing.T) {
	onEachRedis(t, func(t *testing.T, f *fleet) {
		ids := f.enqueueInOrder(5, "hot", 0)
		stock := f.start(stockServer, f.quickConfig(), f.singleton())
		f.awaitFinished("hot", 1)
		stock.Shutdown()
		assert.Greater(t, time.Until(f.task(ids[1]).NextProcessAt), 100*365*24*time.Hour, "followers never fall due")
		f.start(lockServer, f.config(), f.singleton())
		f.awaitEmptyQueue()
		assert.Equal(t, ids, f.ran())
	})
}

func TestEnqueueInOrderRefusesWhatCannotKeepTheOrder(t *testing.T) {
	onEachRedis(t, func(t *testing.T, f *fleet) {
		for cause, opts := range map[string][]asynq.Option{
			"ProcessAt": {asynq.ProcessAt(time.Now().Add(time.Hour))},
			"ProcessIn": {asynq.ProcessIn(time.Hour), asynq.Unique(time.Hour)},
			"Group":     {asynq.Group("g")},
			"group's":   {asynq.Group("g"), asynq.Unique(time.Hour)},
		} {
			_, err := f.client.EnqueueInOrder(t.Context(), "hot", asynq.NewTask("hot", nil, opts...), asynq.Queue(f.queue))
			assert.ErrorContains(t, err, cause)
		}
		_, err := f.client.EnqueueInOrder(t.Context(), "", asynq.NewTask("hot", nil), asynq.Queue(f.queue))
		assert.ErrorIs(t, err, locker.ErrInvalidKey)
		assert.Zero(t, f.stats().Size)
	})
}

func TestEnqueueInOrderKeepsTaskIDAndUnique(t *testing.T) {
	onEachRedis(t, func(t *testing.T, f *fleet) {
		const key = "any {key}\x00\xff"
		enqueue := func(payload string, opts ...asynq.Option) (*asynq.TaskInfo, error) {
			return f.client.EnqueueInOrder(t.Context(), key, asynq.NewTask("hot", []byte(payload), asynq.Queue(f.queue)), opts...)
		}
		head, err := enqueue("0s", asynq.TaskID("first"), asynq.Unique(time.Hour))
		require.NoError(t, err)
		assert.Equal(t, asynq.TaskStatePending, head.State)
		_, err = enqueue("0s", asynq.Unique(time.Hour))
		assert.ErrorIs(t, err, asynq.ErrDuplicateTask)
		_, err = enqueue("1ms", asynq.TaskID("first"), asynq.Unique(time.Hour))
		assert.ErrorIs(t, err, asynq.ErrTaskIDConflict)

		follower, err := enqueue("1ms", asynq.Unique(time.Hour))
		require.NoError(t, err, "the refused task has left its Unique lock behind")
		assert.Equal(t, asynq.TaskStateScheduled, follower.State)
		assert.Equal(t, key, f.backlogs()[0].Key)
		f.start(lockServer, f.config(), f.singleton())
		f.awaitEmptyQueue()
		assert.Equal(t, []string{"first", follower.ID}, f.ran())
	})
}

func TestProducerThatLosesAReplyAddsItsTaskOnceAndHaltsNoKey(t *testing.T) {
	onEachRedis(t, func(t *testing.T, f *fleet) {
		f.start(lockServer, f.config(), f.singleton())
		var died bool
		client := f.queueSpec.RedisClient(t)
		client.AddHook(commandHook(func(ctx context.Context, cmd redis.Cmder, send redis.ProcessHook) error {
			if err := send(ctx, cmd); err != nil || !isScript(cmd) {
				return err
			}
			if died {
				return errBroken
			}
			f.awaitFinished("hot", 1)
			f.awaitEmptyQueue()
			return send(ctx, cmd) // as go-redis does after a lost reply
		}))
		producer := inOrder(asynqlock.NewClientFromRedisClient(client))
		f.enqueueWith(producer, 1, "hot", 0, nil)

		died = true
		_, err := producer(t.Context(), asynq.NewTask("hot", []byte("0s")), asynq.Queue(f.queue), asynq.TaskID("unconfirmed"))
		require.ErrorIs(t, err, errBroken)
		f.enqueued = append(f.enqueued, "unconfirmed")
		f.enqueueInOrder(1, "hot", 0)
		f.awaitEmptyQueue()
		assert.Equal(t, f.enqueued, f.ran())
	})
}

// This is not parallel, since it relies on its middleware being the process's newest.
func TestServerThatStartsOnAHaltedKeyReportsIt(t *testing.T) {
	f := newFleet(t, onRedis())
	require.NoError(t, f.inspector.ArchiveTask(f.queue, f.enqueueInOrder(2, "hot", 0)[0]))
	var reported atomic.Bool
	f.start(lockServer, f.config(), asynqlock.Singleton(f.spec.Open(t, locker.WithObserver(locker.ObserverFunc(func(_ context.Context, e locker.Event) {
		reported.Store(e.Halted == 1)
	})))))
	f.await("the halt was reported", reported.Load)
}
