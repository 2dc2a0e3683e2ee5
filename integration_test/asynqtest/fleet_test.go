package asynqtest

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/setups"
	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/middleware/asynqlock"
)

// patience bounds what should happen in seconds, on a machine however busy.
const patience = 90 * time.Second

var quietLocks = locker.WithLogger(slog.New(slog.DiscardHandler))

// A fleet is one queue and one namespace of locks, with a record of what its
// workers did. A task's type is its key, and its payload how long it works.
type fleet struct {
	tb        testing.TB
	spec      setups.Spec
	queue     string
	client    *asynq.Client
	inspector *asynq.Inspector

	arrivals, stepAsides atomic.Int64

	mu       sync.Mutex
	enqueued []string
	runs     map[string]int // by ID
	finished map[string]int // by key
	lastEnd  map[string]time.Time
	inside   map[string]int
	overlaps int
	retried  int // runs that had been charged a retry
	failures []error
}

func newFleet(tb testing.TB, spec setups.Spec) *fleet {
	return &fleet{
		tb: tb, spec: spec.Fresh(), queue: rand.Text(),
		client:    asynq.NewClientFromRedisClient(queueRedis().Admin),
		inspector: asynq.NewInspectorFromRedisClient(queueRedis().Admin),
		runs:      map[string]int{}, finished: map[string]int{}, lastEnd: map[string]time.Time{}, inside: map[string]int{},
	}
}

func (f *fleet) enqueue(n int, key string, work time.Duration, opts ...asynq.Option) {
	opts = append(opts, asynq.Queue(f.queue))
	for range n {
		info, err := f.client.Enqueue(asynq.NewTask(key, []byte(work.String())), opts...)
		require.NoError(f.tb, err)
		f.enqueued = append(f.enqueued, info.ID)
	}
}

// ProcessTask works for as long as the payload says, whatever its context does.
func (f *fleet) ProcessTask(ctx context.Context, task *asynq.Task) error {
	work, err := time.ParseDuration(string(task.Payload()))
	if err != nil {
		return err
	}
	id, _ := asynq.GetTaskID(ctx)
	retried, _ := asynq.GetRetryCount(ctx)
	key := task.Type()
	f.mu.Lock()
	f.runs[id]++
	f.retried += min(retried, 1)
	f.overlaps += min(f.inside[key], 1)
	f.inside[key]++
	f.mu.Unlock()

	time.Sleep(work)

	f.mu.Lock()
	defer f.mu.Unlock()
	f.inside[key]--
	f.finished[key]++
	f.lastEnd[key] = time.Now()
	return nil
}

func (f *fleet) count(next asynq.Handler) asynq.Handler {
	return asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
		f.arrivals.Add(1)
		err := next.ProcessTask(ctx, task)
		if errors.Is(err, asynqlock.ErrSteppedAside) {
			f.stepAsides.Add(1)
		}
		return err
	})
}

func (f *fleet) config() asynq.Config {
	return asynq.Config{
		Concurrency: 10,
		Queues:      map[string]int{f.queue: 1},
		LogLevel:    asynq.FatalLevel,
		ErrorHandler: asynq.ErrorHandlerFunc(func(_ context.Context, _ *asynq.Task, err error) {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.failures = append(f.failures, err)
		}),
	}
}

// quickConfig retries at once.
func (f *fleet) quickConfig() asynq.Config {
	cfg := f.config()
	cfg.TaskCheckInterval, cfg.DelayedTaskCheckInterval = 100*time.Millisecond, 100*time.Millisecond
	cfg.RetryDelayFunc = func(int, error, *asynq.Task) time.Duration { return 0 }
	return cfg
}

type server interface {
	Start(asynq.Handler) error
	Shutdown()
}

type serverKind func(asynq.RedisConnOpt, asynq.Config) server

func stockServer(r asynq.RedisConnOpt, cfg asynq.Config) server { return asynq.NewServer(r, cfg) }
func lockServer(r asynq.RedisConnOpt, cfg asynq.Config) server  { return asynqlock.NewServer(r, cfg) }

func onEachServer(t *testing.T, test func(*testing.T, *fleet, serverKind)) {
	t.Parallel()
	for name, kind := range map[string]serverKind{"stock": stockServer, "NewServer": lockServer} {
		t.Run(name, func(t *testing.T) {
			onEachStore(t, func(t *testing.T, f *fleet) { test(t, f, kind) })
		})
	}
}

func (f *fleet) start(kind serverKind, cfg asynq.Config, lock asynq.MiddlewareFunc) server {
	s := kind(asynq.RedisClientOpt{Addr: queueRedis().Addr}, cfg)
	require.NoError(f.tb, s.Start(f.count(lock(f))))
	f.tb.Cleanup(s.Shutdown)
	return s
}

func (f *fleet) open() *locker.Locker { return f.spec.Open(f.tb, quietLocks) }

// singleton is the middleware, on a Locker of its own.
func (f *fleet) singleton() asynq.MiddlewareFunc { return asynqlock.Singleton(f.open()) }

// holdHot takes the key "hot", as another process would.
func (f *fleet) holdHot() (release func()) {
	lease, err := f.open().Lock(f.tb.Context(), "hot")
	require.NoError(f.tb, err)
	f.tb.Cleanup(func() { _ = lease.Unlock() })
	return func() { require.NoError(f.tb, lease.Unlock()) }
}

func (f *fleet) await(what string, done func() bool) {
	f.tb.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(20 * time.Millisecond) {
		require.True(f.tb, time.Now().Before(deadline), "waited in vain until %s; failures: %v", what, f.failed())
	}
}

// read returns what get does, while the record stands still.
func (f *fleet) read(get func() int) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return get()
}

func (f *fleet) started() int { return f.read(func() int { return len(f.runs) }) }

func (f *fleet) awaitFinished(key string, n int) {
	f.tb.Helper()
	f.await("the tasks on "+key+" had run", func() bool { return f.read(func() int { return f.finished[key] }) >= n })
}

func (f *fleet) failed() []error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.failures
}

func (f *fleet) stats() *asynq.QueueInfo {
	info, err := f.inspector.GetQueueInfo(f.queue)
	require.NoError(f.tb, err)
	return info
}

func (f *fleet) task(id string) *asynq.TaskInfo {
	info, err := f.inspector.GetTaskInfo(f.queue, id)
	require.NoError(f.tb, err)
	return info
}

func (f *fleet) awaitEmptyQueue() {
	f.tb.Helper()
	f.await("the queue was empty", func() bool { return f.stats().Size == 0 })
}

// assertClean checks that each task ran once, alone, under its own ID and with
// all its retries, and that no failure was reported.
func (f *fleet) assertClean() {
	f.tb.Helper()
	want := map[string]int{}
	for _, id := range f.enqueued {
		want[id] = 1
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	assert.Equal(f.tb, want, f.runs)
	assert.Zero(f.tb, f.overlaps, "overlaps")
	assert.Zero(f.tb, f.retried, "runs that had been charged a retry")
	assert.Empty(f.tb, f.failures)
}
