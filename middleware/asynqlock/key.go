package asynqlock

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/hibiken/asynq"
)

// A KeyFunc names the key that a task runs under. Keys are used as given, so
// task types can share one. An error, or a key that is empty or too long,
// archives the task with the cause; its handler does not run.
type KeyFunc func(context.Context, *asynq.Task) (string, error)

// Key gives every task the same key.
func Key(key string) KeyFunc {
	return func(context.Context, *asynq.Task) (string, error) { return key, nil }
}

// JSONKey decodes the task's payload into a T, and takes the key from that.
func JSONKey[T any](key func(T) string) KeyFunc {
	return func(_ context.Context, task *asynq.Task) (string, error) {
		var payload T
		if err := json.Unmarshal(task.Payload(), &payload); err != nil {
			return "", fmt.Errorf("decode the payload as JSON: %w", err)
		}
		return key(payload), nil
	}
}

func typeKey(_ context.Context, task *asynq.Task) (string, error) { return task.Type(), nil }
