package asynqtest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/integration_test/setups"
)

func isScript(cmd redis.Cmder) bool { return strings.HasPrefix(cmd.Name(), "eval") }

func TestRedisRestartWhileTasksStepAsideChargesNone(t *testing.T) {
	t.Parallel()
	server := servers.StartRedis(t, servers.RedisOptions{Args: []string{"--appendonly", "yes", "--appendfsync", "no"}})
	f := newFleetOn(t, setups.OfRedis(server), onRedis())
	release := f.holdHot()
	f.enqueue(3000, "hot", 0, asynq.MaxRetry(0))
	for range 2 {
		f.start(lockServer, f.config(), f.singleton())
	}
	restartAfter := func(arrivals int64) {
		require.Eventually(t, func() bool { return f.arrivals.Load() >= arrivals }, waitTimeout, time.Millisecond)
		server.Kill()
		time.Sleep(2 * time.Second) // longer than go-redis tries
		server.Start()
	}
	restartAfter(500)
	f.awaitWaiting(3000)
	release()
	restartAfter(3500)
	f.awaitEmptyQueue()
	f.assertClean()
	assert.Zero(t, f.stats().FailedTotal)
}

// unreliable loses the replies of some scripts, and applies some again 700 ms later.
func unreliable(t *testing.T, seed uint64, struck *atomic.Int64) commandHook {
	var mu sync.Mutex
	var late sync.WaitGroup
	t.Cleanup(late.Wait)
	dice := rand.New(rand.NewPCG(seed, 0))
	return func(ctx context.Context, cmd redis.Cmder, send redis.ProcessHook) error {
		mu.Lock()
		roll := dice.IntN(40)
		mu.Unlock()
		if !isScript(cmd) || roll > 3 {
			return send(ctx, cmd)
		}
		struck.Add(1)
		sendLate := func() {
			again := redis.NewCmd(ctx, cmd.Args()...)
			again.SetFirstKeyPos(3)
			late.Go(func() {
				time.Sleep(700 * time.Millisecond)
				_ = send(context.Background(), again)
			})
		}
		switch roll {
		case 0: // the reply is lost, and go-redis tries again
			_ = send(ctx, cmd)
			return send(ctx, cmd)
		case 1: // the reply is lost, and it gives up
			_ = send(ctx, cmd)
			return errBroken
		case 2: // the request is held up, and it tries again
			sendLate()
			return send(ctx, cmd)
		}
		sendLate()
		return errBroken
	}
}

func TestLostRepliesAndLateCallsRunEachTaskOnce(t *testing.T) {
	onEachRedis(t, func(t *testing.T, f *fleet) {
		var struck atomic.Int64
		ordered := f.enqueueInOrder(150, "ordered", time.Millisecond, asynq.MaxRetry(0))
		for key := range 3 {
			f.enqueue(100, fmt.Sprint(key), time.Millisecond, asynq.MaxRetry(0), asynq.Retention(time.Hour))
		}
		for seed := range uint64(2) {
			f.start(hooked(unreliable(t, seed, &struck)), f.config(), f.singleton())
		}
		f.await("all were done", func() bool { s := f.stats(); return s.Size == 300 && s.Completed == 300 })
		time.Sleep(time.Second) // for the last late calls
		f.assertClean()
		assert.Equal(t, ordered, f.ranAmong(ordered))
		assert.Equal(t, 450, f.stats().ProcessedTotal)
		assert.Greater(t, struck.Load(), int64(50))
		f.awaitNothingLeft()
	})
}

func TestShutdownPutsBackATaskWhoseDequeueWentUnanswered(t *testing.T) {
	onEachRedis(t, func(t *testing.T, f *fleet) {
		f.enqueue(1, "hot", 0)
		worker := f.start(hooked(func(ctx context.Context, cmd redis.Cmder, send redis.ProcessHook) error {
			if err := send(ctx, cmd); err != nil || !isScript(cmd) || !strings.HasSuffix(fmt.Sprint(cmd.Args()[3]), ":pending") {
				return err
			}
			time.Sleep(10 * time.Millisecond)
			return errBroken
		}), f.config(), f.singleton())
		f.await("the task was taken", func() bool { return f.stats().Active == 1 })
		worker.Shutdown()
		assert.Equal(t, 1, f.stats().Pending)
	})
}

// asynq's heartbeat would forget the task about half of the time, and never extend its lease.
func TestTaskThatStepsAsideAndReturnsDuringASlowHeartbeatKeepsItsLease(t *testing.T) {
	t.Parallel()
	var fleets sync.WaitGroup
	for range 12 {
		f := newFleet(t, onRedis())
		release, lock := f.holdHot(), f.singleton()
		id := f.enqueue(1, "hot", 0)[0]

		var beats atomic.Int64
		slowBeat, running, finish := make(chan struct{}), make(chan struct{}), make(chan struct{})
		f.start(hooked(func(ctx context.Context, cmd redis.Cmder, send redis.ProcessHook) error {
			if cmd.Name() == "zadd" && cmd.Args()[1] == "asynq:servers" && beats.Add(1) == 2 {
				close(slowBeat)
				time.Sleep(2 * time.Second)
			}
			return send(ctx, cmd)
		}), f.config(), func(asynq.Handler) asynq.Handler {
			locked := lock(asynq.HandlerFunc(func(context.Context, *asynq.Task) error {
				close(running)
				<-finish
				return nil
			}))
			return asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
				<-slowBeat
				defer release()
				return locked.ProcessTask(ctx, task)
			})
		})
		fleets.Go(func() {
			defer close(finish)
			<-running
			lease := func() float64 { return f.redis.ZScore(t.Context(), "asynq:{"+f.queue+"}:lease", id).Val() }
			time.Sleep(time.Second) // the slow heartbeat's own extension has landed
			first := lease()
			assert.Eventually(t, func() bool { return lease() > first }, 20*time.Second, 100*time.Millisecond, "the lease is not extended")
			assert.EqualValues(t, 1, f.stepAsides.Load())
		})
	}
	fleets.Wait()
}

func TestQueueThatAsynqHasForgottenIsListedAgain(t *testing.T) {
	onEachRedis(t, func(t *testing.T, f *fleet) {
		f.holdHot()
		f.enqueue(3, "hot", 0)
		require.NoError(t, f.redis.SRem(t.Context(), "asynq:queues", f.queue).Err())
		f.start(lockServer, f.config(), f.singleton())
		f.await("the backlog was listed", func() bool { b := f.backlogs(); return len(b) == 1 && b[0].Waiting == 3 })
	})
}

// The tasks are left as the first release leaves them, by the same calls of asynq's.
func TestTasksThatFormat1LeftAsideStillRun(t *testing.T) {
	const mark = "joblock: waiting for a key\n"
	stepAside := errors.New(`joblock: stepped aside for key "hot", waiting since 2027-01-01T10:00:00.000Z and back by 2027-01-01T10:00:12.000Z (too many tasks are waiting)`)
	onEachRedis(t, func(t *testing.T, f *fleet) {
		left := map[string]struct {
			maxRetry int
			result   string
			err      error
		}{
			"aside in the archive":    {0, mark + "half done", stepAside},
			"aside among the retries": {5, "", stepAside},
			"killed while it waited":  {0, mark, asynq.ErrLeaseExpired},
			"killed while it ran":     {0, "begun", asynq.ErrLeaseExpired},
			"failed":                  {0, "", errBroken},
			"archived by an operator": {5, "", stepAside},
		}
		for id, task := range left {
			f.enqueue(1, "hot", 0, asynq.TaskID(id), asynq.MaxRetry(task.maxRetry), asynq.Retention(time.Hour))
		}
		cfg := f.config()
		cfg.ErrorHandler, cfg.DelayedTaskCheckInterval = nil, time.Hour
		cfg.IsFailure = func(error) bool { return false }
		cfg.RetryDelayFunc = func(int, error, *asynq.Task) time.Duration { return 0 }
		old := f.start(stockServer, cfg, func(asynq.Handler) asynq.Handler {
			return asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
				id, _ := asynq.GetTaskID(ctx)
				_, err := task.ResultWriter().Write([]byte(left[id].result))
				assert.NoError(t, err)
				return left[id].err
			})
		})
		f.await("the tasks were aside", func() bool { s := f.stats(); return s.Archived == 4 && s.Retry == 2 })
		old.Shutdown()
		require.NoError(t, f.inspector.ArchiveTask(f.queue, "archived by an operator"))

		f.start(lockServer, f.config(), f.singleton())
		f.await("three were completed", func() bool { return f.stats().Completed == 3 })
		assert.Equal(t, []string{"aside among the retries", "aside in the archive", "killed while it waited"}, slices.Sorted(slices.Values(f.ran())))
		assert.Equal(t, "half done", string(f.task("aside in the archive").Result))
		assert.Equal(t, 3, f.stats().Archived)
	})
}
