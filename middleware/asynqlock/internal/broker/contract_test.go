package broker

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// These tests fail if asynq changes what this package relies on.

// A recorder is the least Dispatcher that works, and an asynq.Logger.
type recorder struct {
	consumer *Consumer

	mu           sync.Mutex
	tasks        map[string]*Task
	finished     []string
	exhausted    []string
	unrecognized int
}

func (r *recorder) Dequeue(_ *Queue, call Call) (*Task, error) {
	d, err := r.consumer.Dequeue(context.Background(), call, Turn{})
	r.mu.Lock()
	defer r.mu.Unlock()
	if d.Task != nil {
		r.tasks[d.Task.ID] = d.Task
	}
	return d.Task, err
}

func (r *recorder) Finish(ctx context.Context, _ *Queue, id string, call Call) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, ok := ctx.Deadline(); ok {
		r.finished = append(r.finished, id)
	}
	_, err := r.tasks[id].Finish(ctx, call)
	return err
}

func (r *recorder) Unrecognized(bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.unrecognized++
}

func (r *recorder) Warn(args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if id, ok := ExhaustedTask(args[0].(string)); ok {
		r.exhausted = append(r.exhausted, id)
	}
}

func (*recorder) Debug(...any) {}
func (*recorder) Info(...any)  {}
func (*recorder) Error(...any) {}
func (*recorder) Fatal(...any) {}

func newRecorder(t *testing.T) (r *recorder, plain, intercepted redis.UniversalClient) {
	client := redis.NewClient(&redis.Options{Addr: miniredis.RunT(t).Addr()})
	t.Cleanup(func() { assert.NoError(t, client.Close()) })
	queue := NewQueue(client, "default")
	r = &recorder{consumer: NewConsumer(queue), tasks: map[string]*Task{}}
	return r, client, Intercept(client, []*Queue{queue}, r)
}

func TestEveryWayInAndOutOfASlotIsRecognized(t *testing.T) {
	r, client, intercepted := newRecorder(t)
	deadline := time.Now().Add(time.Hour).Truncate(time.Second)
	opts := map[string][]asynq.Option{
		"done":             {asynq.Deadline(deadline)},
		"done, unique":     {asynq.Unique(time.Hour)},
		"retained":         {asynq.Retention(time.Hour)},
		"retained, unique": {asynq.Retention(time.Hour), asynq.Unique(time.Hour)},
		"retried":          {asynq.MaxRetry(3)},
		"archived":         {asynq.MaxRetry(0)},
		"requeued":         nil,
	}
	for id, opts := range opts {
		_, err := asynq.NewClientFromRedisClient(client).Enqueue(asynq.NewTask(id, nil, opts...), asynq.TaskID(id))
		require.NoError(t, err)
	}
	server := asynq.NewServerFromRedisClient(intercepted, asynq.Config{Concurrency: 1 + len(opts), ShutdownTimeout: time.Millisecond, Logger: r})
	slotsInUse, err := SlotsInUse(server)
	require.NoError(t, err)
	require.NoError(t, server.Start(asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
		switch task.Type() {
		case "retried", "archived":
			return errors.New("broken")
		case "requeued":
			<-ctx.Done()
		}
		return nil
	})))
	require.Eventually(t, func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return len(r.tasks) == len(opts) && len(r.finished) == len(opts)-1
	}, time.Minute, time.Millisecond)
	server.Stop()
	assert.Eventually(t, func() bool { return slotsInUse() == 1 }, time.Minute, time.Millisecond)
	server.Shutdown()

	assert.Len(t, r.finished, len(opts))
	assert.Zero(t, r.unrecognized)
	assert.Equal(t, []string{"archived"}, r.exhausted)
	got, ok := r.tasks["done"].Deadline()
	assert.True(t, ok && got.Equal(deadline))
	_, ok = r.tasks["retried"].Deadline()
	assert.False(t, ok)

	m := decodeMessage(client.HGet(t.Context(), "asynq:{default}:t:retried", "msg").Val())
	assert.Equal(t, message{maxRetry: 3, retried: 1, lastError: "broken", lastFailedAt: m.lastFailedAt}, m)
	assert.WithinDuration(t, time.Now(), time.Unix(m.lastFailedAt, 0), time.Hour)
	for id, state := range map[string]asynq.TaskState{
		"retained": asynq.TaskStateCompleted, "retried": asynq.TaskStateRetry, "archived": asynq.TaskStateArchived, "requeued": asynq.TaskStatePending,
	} {
		info, err := asynq.NewInspectorFromRedisClient(client).GetTaskInfo("default", id)
		require.NoError(t, err)
		assert.Equal(t, state, info.State)
	}
}

func TestForwarderPutsOffOnlyWaitingTasks(t *testing.T) {
	_, client, intercepted := newRecorder(t)
	const prefix = "asynq:{default}:"
	for _, id := range []string{"waiting", "due"} {
		_, err := asynq.NewClientFromRedisClient(client).Enqueue(asynq.NewTask("job", nil), asynq.TaskID(id), asynq.ProcessIn(time.Second))
		require.NoError(t, err)
	}
	require.NoError(t, client.HSet(t.Context(), prefix+"t:waiting", "joblock_backlog", "b").Err())
	require.NoError(t, client.ZAdd(t.Context(), prefix+"joblock:backlog:b", redis.Z{Member: "waiting"}).Err())
	require.NoError(t, asynq.NewInspectorFromRedisClient(client).PauseQueue("default"))

	server := asynq.NewServerFromRedisClient(intercepted, asynq.Config{DelayedTaskCheckInterval: 10 * time.Millisecond, LogLevel: asynq.FatalLevel})
	require.NoError(t, server.Start(asynq.NotFoundHandler()))
	defer server.Shutdown()
	require.Eventually(t, func() bool { return client.LLen(t.Context(), prefix+"pending").Val() > 0 }, time.Minute, time.Millisecond)
	assert.Equal(t, []string{"due"}, client.LRange(t.Context(), prefix+"pending", 0, -1).Val())
}

func TestUnknownCallOnASlotIsSentUnchangedAndSoAreAllAfterIt(t *testing.T) {
	r, _, intercepted := newRecorder(t)
	const prefix = "asynq:{default}:"
	echo := redis.NewScript("return ARGV[1]")
	assert.Equal(t, "new", echo.Run(t.Context(), intercepted, []string{prefix + "active"}, "new").Val())
	dequeueKeys := []string{prefix + "pending", prefix + "paused", prefix + "active", prefix + "lease"}
	assert.Equal(t, "1", echo.Run(t.Context(), intercepted, dequeueKeys, 1, prefix+"t:").Val())
	assert.Equal(t, 2, r.unrecognized)
}

func TestBacklogNameKeepsAnyKeys(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		anyKey := rapid.Map(rapid.SliceOf(rapid.Byte()), func(b []byte) string { return string(b) })
		keys := rapid.SliceOfN(anyKey, 1, 4).Draw(t, "keys")
		assert.Equal(t, keys, keysOfBacklog(BacklogName(keys)))
	})
}
