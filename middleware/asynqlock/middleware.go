package asynqlock

import (
	"context"
	"fmt"

	"github.com/hibiken/asynq"

	"github.com/joblock/joblock/locker"
)

// Singleton runs the tasks of each type one at a time. The key is the type.
func Singleton(l *locker.Locker, opts ...locker.LockOption) asynq.MiddlewareFunc {
	return PerKey(l, typeKey, opts...)
}

// PerKey runs each task under its key, as [locker.Locker.Do] does.
func PerKey(l *locker.Locker, key KeyFunc, opts ...locker.LockOption) asynq.MiddlewareFunc {
	return func(next asynq.Handler) asynq.Handler {
		return asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
			name, err := key(ctx, task)
			if err == nil {
				err = locker.Validate(name)
			}
			if err != nil {
				return fmt.Errorf("joblock: no key for a task of type %q: %w: %w", task.Type(), err, asynq.SkipRetry)
			}
			return l.Do(ctx, name, func(ctx context.Context) error { return next.ProcessTask(ctx, task) }, opts...)
		})
	}
}
