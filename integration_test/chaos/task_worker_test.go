package chaos

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/hibiken/asynq"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/integration_test/setups"
	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/middleware/asynqlock"
)

// taskConfigVariable makes the test binary an asynq worker.
const taskConfigVariable = "JOBLOCK_CHAOS_TASK_CONFIG"

const taskWork = 10 * time.Millisecond

type taskWorkerConfig struct {
	Redis   setups.Spec // has both the queue and the locks
	Journal string
}

// A taskRun is a line of the journal that all workers share, written at the start
// of a run and again at its end. A task's type is its key.
type taskRun struct {
	ID, Key string
	PID     int
	Retried int
	Ended   bool
}

// runTaskWorker has default settings, the lease time included, but retries at once.
func runTaskWorker(text string) {
	var o taskWorkerConfig
	if err := json.Unmarshal([]byte(text), &o); err != nil {
		log.Fatal(err)
	}
	journal, err := os.OpenFile(o.Journal, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		log.Fatal(err)
	}
	handler := asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
		run := taskRun{Key: task.Type(), PID: os.Getpid()}
		run.ID, _ = asynq.GetTaskID(ctx)
		run.Retried, _ = asynq.GetRetryCount(ctx)
		if err := json.NewEncoder(journal).Encode(run); err != nil {
			return err
		}
		time.Sleep(taskWork)
		run.Ended = true
		return json.NewEncoder(journal).Encode(run)
	})

	var clients servers.Scope
	locks := workerConfig{TTL: locker.DefaultTTL, Worker: os.Getpid(), Pace: shortPace}.open(o.Redis.Store(&clients))
	server := asynqlock.NewServerFromRedisClient(o.Redis.RedisClient(&clients), asynq.Config{
		Concurrency: 5, RetryDelayFunc: func(int, error, *asynq.Task) time.Duration { return 0 },
	})
	if err := server.Run(asynqlock.Singleton(locks)(handler)); err != nil {
		log.Fatal(err)
	}
	if err := locks.Close(); err != nil {
		fmt.Println(err)
	}
}
