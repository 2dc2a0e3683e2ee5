package broker

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
)

// A Producer enqueues tasks in order.
type Producer struct {
	redis  redis.UniversalClient
	client *asynq.Client
}

// NewProducer does not call Redis.
func NewProducer(client redis.UniversalClient) *Producer {
	p := &Producer{redis: client}
	p.client = asynq.NewClientFromRedisClient(interceptor{client, p.enqueue})
	return p
}

// An orderedEnqueue passes through asynq's client in the context.
type orderedEnqueue struct {
	key        string
	isFollower bool
	err        error // which asynq would flatten into text
}

type orderedEnqueueKey struct{}

// Enqueue adds the task to the sequence of key in its queue.
func (p *Producer) Enqueue(ctx context.Context, key string, task *asynq.Task, opts []asynq.Option) (*asynq.TaskInfo, error) {
	e := &orderedEnqueue{key: key}
	info, err := p.client.EnqueueContext(context.WithValue(ctx, orderedEnqueueKey{}, e), task, opts...)
	switch {
	case e.err != nil:
		return nil, e.err
	case err == nil && e.isFollower:
		info.State, info.NextProcessAt = asynq.TaskStateScheduled, time.Time{}
	}
	return info, err
}

// enqueue stands in for whichever script asynq has chosen from the task's options.
func (p *Producer) enqueue(ctx context.Context, call Call) *redis.Cmd {
	e := ctx.Value(orderedEnqueueKey{}).(*orderedEnqueue)
	target, err := p.targetOf(call)
	if err != nil {
		e.err = err
		return redis.NewCmdResult(nil, err)
	}
	receiptKey := target.queue.prefix + "joblock:enqueued:" + rand.Text()
	r, err := readReply(target.queue.runAround(ctx, "enqueue", call, receiptKey, e.key, target.id, target.uniqueKey))
	code := r.number()
	e.isFollower, e.err = r.flag(), err
	return redis.NewCmdResult(code, err)
}

// A target is the task that a call is about to enqueue.
type target struct {
	queue         *Queue
	id, uniqueKey string
}

// targetOf refuses a call that does not make a task pending. One that does has
// the task's unique key if there is one, its own key, and the pending list.
func (p *Producer) targetOf(call Call) (target, error) {
	if n := len(call.keys); n == 2 || n == 3 {
		taskKey, listKey := call.keys[n-2], call.keys[n-1]
		if strings.HasSuffix(listKey, "}:scheduled") {
			return target{}, errors.New("ProcessAt and ProcessIn cannot keep the order, since the task would run by the clock and not in its turn")
		}
		t := target{queue: NewQueue(p.redis, strings.TrimSuffix(strings.TrimPrefix(listKey, "asynq:{"), "}:pending"))}
		if n == 3 {
			t.uniqueKey = call.keys[0]
		}
		var ok bool
		if t.id, ok = strings.CutPrefix(taskKey, t.queue.prefix+"t:"); ok {
			return t, nil
		}
	}
	if len(call.keys) >= 3 && strings.HasSuffix(call.keys[2], "}:groups") {
		return target{}, errors.New("the Group option cannot keep the order, since asynq replaces a group's tasks by a new one")
	}
	return target{}, errors.New("this version of asynq does not enqueue a task as v0.26 does")
}
