package broker

import (
	"context"
	"crypto/md5"
	"fmt"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
)

var deleteIfHolds = redis.NewScript(`return redis.call("GET", KEYS[1]) == ARGV[1] and redis.call("DEL", KEYS[1]) or 0`)

// UndoUnique frees the Unique lock that asynq takes before it finds a task's ID
// in use, and then leaves behind, where it would keep later tasks out.
func (q *Queue) UndoUnique(ctx context.Context, task *asynq.Task, id string) error {
	key := q.prefix + "unique:" + task.Type() + ":"
	if payload := task.Payload(); payload != nil {
		key += fmt.Sprintf("%x", md5.Sum(payload))
	}
	return deleteIfHolds.Run(ctx, q.client, []string{key}, id).Err()
}
