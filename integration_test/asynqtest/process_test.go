package asynqtest

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/integration_test/setups"
	"github.com/joblock/joblock/middleware/asynqlock"
)

const workerEnv = "JOBLOCK_ASYNQ_WORKER"

type workerOrders struct {
	Redis, Queue string
	Locks        setups.Spec
}

// runWorker is the worker process. Its handler never finishes a task.
func runWorker(encoded string) {
	var orders workerOrders
	if err := json.Unmarshal([]byte(encoded), &orders); err != nil {
		scope.Fatalf("%v", err)
	}
	s := asynqlock.NewServer(asynq.RedisClientOpt{Addr: orders.Redis}, asynq.Config{Concurrency: 10, Queues: map[string]int{orders.Queue: 1}})
	err := s.Run(asynqlock.Singleton(orders.Locks.Open(&scope))(asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
		_, err := task.ResultWriter().Write([]byte("begun"))
		<-ctx.Done()
		return errors.Join(err, ctx.Err())
	})))
	if err != nil {
		scope.Fatalf("%v", err)
	}
}

func (f *fleet) startProcess() *servers.Process {
	orders, err := json.Marshal(workerOrders{Redis: queueRedis().Addr, Queue: f.queue, Locks: f.spec})
	require.NoError(f.tb, err)
	return servers.StartProcess(f.tb, "worker", func() *exec.Cmd {
		cmd := exec.Command(os.Args[0])
		cmd.Env = append(os.Environ(), workerEnv+"="+string(orders))
		return cmd
	}, nil)
}

// awaitResults waits until a worker has written to each task: that it waits, or has begun.
func (f *fleet) awaitResults(ids []string) {
	f.await("each task had been seen", func() bool {
		return !slices.ContainsFunc(ids, func(id string) bool { return len(f.task(id).Result) == 0 })
	})
}

// expireTaskLeases spares the minute after which asynq recovers a dead worker's tasks.
func (f *fleet) expireTaskLeases() {
	active, err := f.inspector.ListActiveTasks(f.queue)
	require.NoError(f.tb, err)
	for _, info := range active {
		changed, err := queueRedis().Admin.ZAddArgs(f.tb.Context(), "asynq:{"+f.queue+"}:lease",
			redis.ZAddArgs{XX: true, Ch: true, Members: []redis.Z{{Score: 1, Member: info.ID}}}).Result()
		require.NoError(f.tb, err)
		require.EqualValues(f.tb, 1, changed)
	}
}

func TestKilledWorkersWaitingTasksStillRun(t *testing.T) {
	onEachStore(t, func(t *testing.T, f *fleet) {
		release := f.holdHot()
		f.enqueue(1, "begun", 0, asynq.MaxRetry(0))
		f.enqueue(25, "hot", 0, asynq.MaxRetry(0))
		lastTries := f.enqueued
		f.enqueue(15, "hot", 0)
		worker := f.startProcess()
		f.awaitResults(lastTries)
		f.await("the task on the free key had begun", func() bool { return string(f.task(lastTries[0]).Result) == "begun" })
		f.await("tasks were aside", func() bool { return f.stats().Retry >= 10 })

		worker.Kill()
		left := f.stats()
		require.Positive(t, left.Archived, "tasks aside in the archive")
		require.Positive(t, left.Retry, "tasks aside among the retries")
		require.Greater(t, left.Active, 1, "tasks waiting in slots")

		f.expireTaskLeases()
		release()
		f.start(lockServer, f.quickConfig(), f.singleton())
		f.awaitFinished("hot", 40)
		f.await("one task was left", func() bool { return f.stats().Size == 1 })
		assert.Equal(t, 40, f.started())
		assert.Empty(t, f.failed())
		assert.Equal(t, asynq.TaskStateArchived, f.task(lastTries[0]).State, "a task that had begun has had its one try")
	})
}

func TestSignalsStopAndEndRun(t *testing.T) {
	t.Parallel()
	f := newFleet(t, onRedis())
	f.holdHot()
	f.enqueue(20, "hot", 0, asynq.MaxRetry(0))
	worker := f.startProcess()
	f.awaitResults(f.enqueued)

	require.NoError(t, syscall.Kill(worker.PID(), syscall.SIGTSTP))
	f.await("the tasks were back in their queue", func() bool { return f.stats().Pending == 20 })
	assert.True(t, worker.Running())

	worker.Stop()
	assert.NoError(t, worker.Wait(), worker.Log())
	assert.Equal(t, 20, f.stats().Pending)
}
