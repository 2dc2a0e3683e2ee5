package asynqlock

import (
	"context"
	"errors"
	"fmt"

	"github.com/hibiken/asynq"

	"github.com/joblock/joblock/locker"
)

// Singleton runs the tasks of each type one at a time. It is [PerKey] with the
// task's type as the key.
func Singleton(l *locker.Locker, opts ...locker.LockOption) asynq.MiddlewareFunc {
	return PerKey(l, typeKey, opts...)
}

// PerKey runs each task under its key, as [locker.Locker.Do] does: the key is
// held until the handler returns, even after asynq has given up on it. If the
// key cannot be had, the handler does not run and the error says why.
//
// A mistake in the arguments fails each task with the cause, but leaves it its
// retries, so that it can run once the worker is mended.
func PerKey(l *locker.Locker, key KeyFunc, opts ...locker.LockOption) asynq.MiddlewareFunc {
	mistake := validateMiddleware(l, key, opts)
	return func(next asynq.Handler) asynq.Handler {
		return asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
			if mistake != nil {
				return mistake
			}
			name, err := key(ctx, task)
			if err == nil {
				err = locker.Validate(name)
			}
			if err != nil {
				return fmt.Errorf("joblock: no key for a task of type %q: %w: %w", task.Type(), err, asynq.SkipRetry)
			}
			job := func(ctx context.Context) error { return next.ProcessTask(ctx, task) }
			if v, ok := ctx.Value(visitKey{}).(*visit); ok {
				return v.do(ctx, l, name, job, opts)
			}
			return l.Do(ctx, name, job, opts...)
		})
	}
}

func validateMiddleware(l *locker.Locker, key KeyFunc, opts []locker.LockOption) error {
	switch {
	case l == nil:
		return errors.New("joblock: the middleware's Locker is nil")
	case key == nil:
		return errors.New("joblock: the middleware's KeyFunc is nil")
	}
	return locker.Validate("any key", opts...)
}
