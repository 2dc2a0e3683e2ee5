package asynqtest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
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

	"github.com/joblock/joblock/integration_test/setups"
	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/middleware/asynqlock"
)

// waitTimeout bounds what should happen in seconds, on a machine however busy.
const waitTimeout = 90 * time.Second

var quietLocks = locker.WithLogger(slog.New(slog.DiscardHandler))

// A fleet is one queue and one namespace of locks, with a record of what its
// workers did. A task's type is its key, and its payload how long it works.
type fleet struct {
	tb        testing.TB
	spec      setups.Spec
	queue     string
	queueSpec setups.Spec // of the Redis that has the queue
	redis     redis.UniversalClient
	client    *asynqlock.Client
	inspector *asynq.Inspector

	arrivals, stepAsides atomic.Int64

	mu       sync.Mutex
	enqueued []string
	order    []string       // the ID of each run
	runs     map[string]int // by ID
	finished map[string]int // by key
	lastEnd  map[string]time.Time
	inside   map[string]int
	worked   time.Duration
	overlaps int
	retried  int // runs that had been charged a retry
	failures []error
	warnings []string
}

func newFleet(tb testing.TB, spec setups.Spec) *fleet { return newFleetOn(tb, onRedis(), spec) }

func newFleetOn(tb testing.TB, queueSpec, spec setups.Spec) *fleet {
	client := queueSpec.RedisClient(tb)
	return &fleet{
		tb: tb, spec: spec.Fresh(), queue: rand.Text(), queueSpec: queueSpec, redis: client,
		client:    asynqlock.NewClientFromRedisClient(client),
		inspector: asynq.NewInspectorFromRedisClient(client),
		runs:      map[string]int{}, finished: map[string]int{}, lastEnd: map[string]time.Time{}, inside: map[string]int{},
	}
}

type enqueueFunc func(context.Context, *asynq.Task, ...asynq.Option) (*asynq.TaskInfo, error)

// enqueue returns the tasks' IDs.
func (f *fleet) enqueue(n int, key string, work time.Duration, opts ...asynq.Option) []string {
	return f.enqueueWith(f.client.EnqueueContext, n, key, work, opts)
}

func (f *fleet) enqueueInOrder(n int, key string, work time.Duration, opts ...asynq.Option) []string {
	return f.enqueueWith(inOrder(f.client), n, key, work, opts)
}

func inOrder(client *asynqlock.Client) enqueueFunc {
	return func(ctx context.Context, task *asynq.Task, opts ...asynq.Option) (*asynq.TaskInfo, error) {
		return client.EnqueueInOrder(ctx, task.Type(), task, opts...)
	}
}

func (f *fleet) enqueueWith(enqueue enqueueFunc, n int, key string, work time.Duration, opts []asynq.Option) (ids []string) {
	for range n {
		info, err := enqueue(f.tb.Context(), asynq.NewTask(key, []byte(work.String()), asynq.Queue(f.queue)), opts...)
		require.NoError(f.tb, err)
		ids = append(ids, info.ID)
	}
	f.enqueued = append(f.enqueued, ids...)
	return ids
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
	f.order = append(f.order, id)
	f.retried += min(retried, 1)
	f.overlaps += min(f.inside[key], 1)
	f.inside[key]++
	f.mu.Unlock()

	began := time.Now()
	time.Sleep(work)

	f.mu.Lock()
	defer f.mu.Unlock()
	f.worked += time.Since(began)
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
		LogLevel:    asynq.WarnLevel,
		Logger:      fleetLog{f},
		ErrorHandler: asynq.ErrorHandlerFunc(func(_ context.Context, _ *asynq.Task, err error) {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.failures = append(f.failures, err)
		}),
	}
}

// A fleetLog records warnings and errors.
type fleetLog struct{ *fleet }

func (fleetLog) Debug(...any)        {}
func (fleetLog) Info(...any)         {}
func (l fleetLog) Error(args ...any) { l.Warn(args...) }
func (l fleetLog) Fatal(args ...any) { l.Warn(args...) }
func (l fleetLog) Warn(args ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.warnings = append(l.warnings, fmt.Sprint(args...))
}

func (f *fleet) logged() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return strings.Join(f.warnings, "\n")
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

type serverKind func(redis.UniversalClient, asynq.Config) server

func stockServer(c redis.UniversalClient, cfg asynq.Config) server {
	return asynq.NewServerFromRedisClient(c, cfg)
}

func lockServer(c redis.UniversalClient, cfg asynq.Config) server {
	return asynqlock.NewServerFromRedisClient(c, cfg)
}

// hooked is a lockServer whose commands to Redis pass through hook.
func hooked(hook commandHook) serverKind {
	return func(c redis.UniversalClient, cfg asynq.Config) server {
		c.AddHook(hook)
		return lockServer(c, cfg)
	}
}

// A commandHook stands between a client and its connections.
type commandHook func(ctx context.Context, cmd redis.Cmder, send redis.ProcessHook) error

func (commandHook) DialHook(next redis.DialHook) redis.DialHook { return next }
func (commandHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (h commandHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error { return h(ctx, cmd, next) }
}

var serverKinds = map[string]serverKind{"stock": stockServer, "NewServer": lockServer}

func onEachServer(t *testing.T, test func(*testing.T, *fleet, serverKind)) {
	t.Parallel()
	for name, kind := range serverKinds {
		t.Run(name, func(t *testing.T) {
			onEachStore(t, func(t *testing.T, f *fleet) { test(t, f, kind) })
		})
	}
}

func (f *fleet) start(kind serverKind, cfg asynq.Config, lock asynq.MiddlewareFunc) server {
	s := kind(f.queueSpec.RedisClient(f.tb), cfg)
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

func (f *fleet) processesInLine(locks *locker.Locker) int {
	leases, err := locks.List(f.tb.Context(), "hot")
	require.NoError(f.tb, err)
	require.Len(f.tb, leases, 1)
	return leases[0].Waiting
}

func (f *fleet) await(what string, done func() bool) {
	f.tb.Helper()
	for deadline := time.Now().Add(waitTimeout); !done(); time.Sleep(20 * time.Millisecond) {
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

// ran returns the ID of each run so far, in order.
func (f *fleet) ran() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.order)
}

// ranAmong is ran, for some of the tasks.
func (f *fleet) ranAmong(ids []string) []string {
	return slices.DeleteFunc(f.ran(), func(id string) bool { return !slices.Contains(ids, id) })
}

func (f *fleet) awaitWaiting(n int) {
	f.tb.Helper()
	f.await("the tasks were waiting", func() bool { return f.stats().Scheduled == n })
}

func (f *fleet) backlogs() []asynqlock.BacklogInfo {
	all, err := f.client.Backlogs(f.tb.Context())
	require.NoError(f.tb, err)
	return slices.DeleteFunc(all, func(b asynqlock.BacklogInfo) bool { return b.Queue != f.queue })
}

// awaitNothingLeft waits until Redis has no trace of the queue's backlogs and
// sequences, but for the receipts that expire.
func (f *fleet) awaitNothingLeft() {
	f.tb.Helper()
	prefix := "asynq:{" + f.queue + "}:joblock:"
	node := f.redis
	if cluster, ok := node.(*redis.ClusterClient); ok {
		var err error
		node, err = cluster.MasterForKey(f.tb.Context(), prefix)
		require.NoError(f.tb, err)
	}
	f.await("nothing was left in Redis", func() bool {
		keys, err := node.Keys(f.tb.Context(), prefix+"*").Result()
		require.NoError(f.tb, err)
		return !slices.ContainsFunc(keys, func(key string) bool { return node.TTL(f.tb.Context(), key).Val() == -1 })
	})
}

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
