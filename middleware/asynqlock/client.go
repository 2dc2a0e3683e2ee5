package asynqlock

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/middleware/asynqlock/internal/broker"
)

// A Client is an [asynq.Client] that can also enqueue tasks in order.
type Client struct {
	*asynq.Client
	redis     redis.UniversalClient
	ownsRedis bool
	producer  *broker.Producer
}

// NewClient is [asynq.NewClient], and panics on the same mistakes.
func NewClient(r asynq.RedisConnOpt) *Client {
	c := NewClientFromRedisClient(makeRedisClient("NewClient", r))
	c.ownsRedis = true
	return c
}

// NewClientFromRedisClient is [NewClient] on a client that the caller closes.
func NewClientFromRedisClient(c redis.UniversalClient) *Client {
	return &Client{Client: asynq.NewClientFromRedisClient(c), redis: c, producer: broker.NewProducer(c)}
}

func makeRedisClient(constructor string, r asynq.RedisConnOpt) redis.UniversalClient {
	client, ok := r.MakeRedisClient().(redis.UniversalClient)
	if !ok {
		panic(fmt.Sprintf("joblock: %s: unsupported RedisConnOpt type %T", constructor, r))
	}
	return client
}

// Close is [asynq.Client.Close].
func (c *Client) Close() error {
	if c.ownsRedis {
		return c.redis.Close()
	}
	return c.Client.Close()
}

// EnqueueInOrder is [asynq.Client.EnqueueContext] for a task that is to run only
// once all that were enqueued on key in its queue before it are done. A task that
// is to be retried holds back those behind it, and one that is archived halts
// the key until it is run or deleted.
//
// The queue needs a [Server], with a lock middleware on the same key, which keeps
// a run that has timed out apart from the next. ProcessAt, ProcessIn and Group
// are refused.
//
// After an error from Redis the task may or may not be in its place, and the key
// goes on either way. With a TaskID the call can be repeated.
func (c *Client) EnqueueInOrder(ctx context.Context, key string, task *asynq.Task, opts ...asynq.Option) (*asynq.TaskInfo, error) {
	if err := locker.Validate(key); err != nil {
		return nil, err
	}
	info, err := c.producer.Enqueue(ctx, key, task, opts)
	if err != nil {
		return nil, fmt.Errorf("joblock: enqueue in order on key %q: %w", key, err)
	}
	return info, nil
}

// BacklogInfo describes the tasks of one queue that wait for a key, or for their turn on it.
type BacklogInfo struct {
	Queue    string
	Key      string
	Waiting  int
	Since    time.Time // when the oldest of them began to wait; zero if none waits
	HaltedBy string    // the ID of the archived task that has halted the key, if one has
}

// Backlogs lists the keys that have waiting tasks or are halted, by queue and
// then by key. It writes nothing, and is no snapshot. A task that has been
// deleted is counted until those before it are gone.
func (c *Client) Backlogs(ctx context.Context) ([]BacklogInfo, error) {
	queues, err := broker.Queues(ctx, c.redis)
	if err != nil {
		return nil, fmt.Errorf("joblock: list asynq's queues: %w", err)
	}
	var infos []BacklogInfo
	for _, queue := range queues {
		summaries, err := queue.Summaries(ctx)
		if err != nil {
			return nil, fmt.Errorf("joblock: list the backlogs of queue %q: %w", queue.Name, err)
		}
		infos = append(infos, mergeByKey(queue.Name, summaries)...)
	}
	return infos, nil
}

func mergeByKey(queue string, summaries []broker.Summary) (infos []BacklogInfo) {
	byKey := map[string]BacklogInfo{}
	for _, s := range summaries {
		for _, key := range s.Keys {
			info := byKey[key]
			if s.Waiting > 0 && (info.Waiting == 0 || s.Since.Before(info.Since)) {
				info.Since = s.Since
			}
			info.Waiting += s.Waiting
			info.HaltedBy = cmp.Or(info.HaltedBy, s.HaltedBy)
			byKey[key] = info
		}
	}
	for key, info := range byKey {
		if info.Waiting > 0 || info.HaltedBy != "" {
			info.Queue, info.Key = queue, key
			infos = append(infos, info)
		}
	}
	slices.SortFunc(infos, func(a, b BacklogInfo) int { return cmp.Compare(a.Key, b.Key) })
	return infos
}
