package asynqtest

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/hibiken/asynq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/integration_test/setups"
	"github.com/joblock/joblock/middleware/asynqlock"
)

const workerEnv = "JOBLOCK_ASYNQ_WORKER"

type workerOrders struct {
	Queue        string
	Redis, Locks setups.Spec
}

// runWorker is the worker process. Its handler never finishes a task.
func runWorker(encoded string) {
	var orders workerOrders
	if err := json.Unmarshal([]byte(encoded), &orders); err != nil {
		scope.Fatalf("%v", err)
	}
	s := asynqlock.NewServerFromRedisClient(orders.Redis.RedisClient(&scope), asynq.Config{Concurrency: 10, Queues: map[string]int{orders.Queue: 1}})
	err := s.Run(asynqlock.Singleton(orders.Locks.Open(&scope))(asynq.HandlerFunc(func(ctx context.Context, _ *asynq.Task) error {
		<-ctx.Done()
		return ctx.Err()
	})))
	if err != nil {
		scope.Fatalf("%v", err)
	}
}

func (f *fleet) startProcess() *servers.Process {
	orders, err := json.Marshal(workerOrders{Redis: f.queueSpec, Queue: f.queue, Locks: f.spec})
	require.NoError(f.tb, err)
	return servers.StartProcess(f.tb, "worker", func() *exec.Cmd {
		cmd := exec.Command(os.Args[0])
		cmd.Env = append(os.Environ(), workerEnv+"="+string(orders))
		return cmd
	}, nil)
}

func TestKilledWorkersWaitingTasksStillRunInTheirOrder(t *testing.T) {
	onEachStore(t, func(t *testing.T, f *fleet) {
		release := f.holdHot()
		waiting := f.enqueue(40, "hot", 0, asynq.MaxRetry(0))
		worker := f.startProcess()
		f.awaitWaiting(40)
		worker.Kill()
		release()

		// The key is free, and the next worker has yet to learn of its backlog.
		later := f.enqueue(1, "hot", 0, asynq.MaxRetry(0))
		f.start(lockServer, f.config(), f.singleton())
		f.awaitEmptyQueue()
		f.assertClean()
		assert.Equal(t, append(waiting, later...), f.ran())
	})
}

func TestSignalsStopAndEndRun(t *testing.T) {
	t.Parallel()
	f := newFleet(t, onRedis())
	f.holdHot()
	f.enqueue(20, "hot", 0, asynq.MaxRetry(0))
	worker, locks := f.startProcess(), f.open()
	f.awaitWaiting(20)
	f.await("the worker was in line", func() bool { return f.processesInLine(locks) == 1 })

	require.NoError(t, syscall.Kill(worker.PID(), syscall.SIGTSTP))
	f.await("the worker had left the line", func() bool { return f.processesInLine(locks) == 0 })
	assert.True(t, worker.Running())

	worker.Stop()
	assert.NoError(t, worker.Wait(), worker.Log())
	assert.Equal(t, 20, f.stats().Scheduled)
}
