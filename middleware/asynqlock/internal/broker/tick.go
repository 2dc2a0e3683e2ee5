package broker

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
)

// A Tick is one tick of a scheduler entry.
type Tick struct {
	EntryID string
	At      time.Time
	Queue   string
	TaskID  string
	KeepFor time.Duration // the record of it
}

// A TickProducer enqueues each tick once.
type TickProducer struct {
	redis  redis.UniversalClient
	client *asynq.Client
}

// NewTickProducer does not call Redis.
func NewTickProducer(client redis.UniversalClient) *TickProducer {
	p := &TickProducer{redis: client}
	p.client = asynq.NewClientFromRedisClient(interceptor{client, p.enqueue})
	return p
}

// A tickEnqueue passes through asynq's client in the context.
type tickEnqueue struct {
	Tick
	enqueuedAt time.Time
}

type tickEnqueueKey struct{}

// Enqueue adds the task and records the tick, in one step, so it is safe to repeat
// even once the task has been run and deleted. opts must have the tick's queue and task ID.
func (p *TickProducer) Enqueue(ctx context.Context, tick Tick, task *asynq.Task, opts []asynq.Option) (_ *asynq.TaskInfo, enqueuedAt time.Time, err error) {
	e := &tickEnqueue{Tick: tick}
	info, err := p.client.EnqueueContext(context.WithValue(ctx, tickEnqueueKey{}, e), task, opts...)
	return info, e.enqueuedAt, err
}

func (p *TickProducer) enqueue(ctx context.Context, call Call) *redis.Cmd {
	e := ctx.Value(tickEnqueueKey{}).(*tickEnqueue)
	queue := NewQueue(p.redis, e.Queue)
	uniqueKey, hasTask := "", false
	for _, key := range call.keys {
		hasTask = hasTask || key == queue.prefix+"t:"+e.TaskID
		if strings.HasPrefix(key, queue.prefix+"unique:") {
			uniqueKey = key
		}
	}
	if !hasTask {
		return redis.NewCmdResult(nil, errors.New("this version of asynq does not enqueue a task as v0.26 does"))
	}
	r, err := readReply(queue.runAround(ctx, "tick", call, e.EntryID, e.At.UnixMicro(), int64(e.KeepFor.Seconds()), uniqueKey, e.TaskID))
	code := r.number()
	e.enqueuedAt = time.UnixMicro(r.number())
	return redis.NewCmdResult(code, err)
}
