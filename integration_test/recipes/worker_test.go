// Package recipes runs the code that README.md and docs/recipes.md show.
package recipes

import (
	"context"
	"encoding/json"
	"sync"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/integration_test/setups"
	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/middleware/asynqlock"
)

const patience = 30 * time.Second

// A worker is the README's, on a Redis of its own. Its handlers wait until the test lets them go.
type worker struct {
	t   *testing.T
	rdb redis.UniversalClient

	mu      sync.Mutex
	started []string // the name that each task's payload has
	running int
	letGo   chan struct{}
}

func newWorker(t *testing.T) (*worker, *locker.Locker, *asynq.ServeMux) {
	t.Parallel()
	spec := setups.OfRedis(servers.StartRedis(t, servers.RedisOptions{}))
	w := &worker{t: t, rdb: spec.RedisClient(t), letGo: make(chan struct{})}
	locks, mux := spec.Open(t), asynq.NewServeMux()
	server := asynqlock.NewServerFromRedisClient(w.rdb, asynq.Config{Concurrency: 10, LogLevel: asynq.ErrorLevel})
	require.NoError(t, server.Start(mux))
	t.Cleanup(server.Shutdown)
	return w, locks, mux
}

// fields is the payload of every task.
type fields struct{ Name, Account, From, To string }

func (w *worker) ProcessTask(ctx context.Context, task *asynq.Task) error {
	var f fields
	if err := json.Unmarshal(task.Payload(), &f); err != nil {
		return err
	}
	return w.work(ctx, f.Name)
}

func (w *worker) work(ctx context.Context, name string) error {
	w.mu.Lock()
	w.started, w.running = append(w.started, name), w.running+1
	w.mu.Unlock()
	select {
	case <-w.letGo:
	case <-ctx.Done():
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.running--
	return ctx.Err()
}

func (w *worker) payload(f fields) []byte {
	data, err := json.Marshal(f)
	require.NoError(w.t, err)
	return data
}

func (w *worker) enqueue(taskType string, tasks ...fields) {
	for _, f := range tasks {
		_, err := asynq.NewClientFromRedisClient(w.rdb).Enqueue(asynq.NewTask(taskType, w.payload(f)))
		require.NoError(w.t, err)
	}
}

// await returns the names of all that have started, once this many are running and waiting.
func (w *worker) await(running, waiting int) (started []string) {
	w.t.Helper()
	inspector := asynq.NewInspectorFromRedisClient(w.rdb)
	require.Eventually(w.t, func() bool {
		queue, err := inspector.GetQueueInfo("default")
		w.mu.Lock()
		defer w.mu.Unlock()
		started = append(started[:0], w.started...)
		return err == nil && w.running == running && queue.Scheduled == waiting && queue.Size <= running+waiting
	}, patience, 10*time.Millisecond)
	return started
}

// finish lets all go, and returns their names in the order in which they started.
func (w *worker) finish() []string {
	w.t.Helper()
	close(w.letGo)
	return w.await(0, 0)
}
