package asynqlock

import (
	"context"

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

func typeKey(_ context.Context, task *asynq.Task) (string, error) { return task.Type(), nil }

// A KeysFunc is a [KeyFunc] for [PerKeys]. No keys, or more than [locker.MaxKeys],
// also archive the task with the cause.
type KeysFunc func(context.Context, *asynq.Task) ([]string, error)

func (f KeyFunc) asKeys() KeysFunc {
	if f == nil {
		return nil
	}
	return func(ctx context.Context, task *asynq.Task) ([]string, error) {
		key, err := f(ctx, task)
		return []string{key}, err
	}
}
