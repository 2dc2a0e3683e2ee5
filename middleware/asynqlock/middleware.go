package asynqlock

import (
	"context"
	"errors"
	"fmt"

	"github.com/hibiken/asynq"

	"github.com/joblock/joblock/internal/lockopt"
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
// [locker.SkipIfBusy] never skips a retry, nor a task whose own interrupted run
// still holds the key. Those wait.
//
// A mistake in the arguments fails each task with the cause, but leaves it its
// retries, so that it can run once the worker is mended. Unless [locker.Label] is
// given, the lease's label is the task's type and ID.
func PerKey(l *locker.Locker, key KeyFunc, opts ...locker.LockOption) asynq.MiddlewareFunc {
	return newMiddleware(l, key.asKeys(), opts, false)
}

// PerKeys is [PerKey] for a task that needs several keys at once, as
// [locker.Locker.DoAll] takes them. Unlike stacked middlewares it cannot deadlock.
func PerKeys(l *locker.Locker, keys KeysFunc, opts ...locker.LockOption) asynq.MiddlewareFunc {
	return newMiddleware(l, keys, opts, false)
}

// Collapse is [PerKey], but a task is done without running if one of its type is
// already waiting in the key's backlog, whatever their payloads. So a run always
// begins after the last arrival. A waiting task counts only if it cannot give up,
// as it may with a Deadline or [locker.WaitAtMost]. On asynq's own server every task runs.
func Collapse(l *locker.Locker, key KeyFunc, opts ...locker.LockOption) asynq.MiddlewareFunc {
	return newMiddleware(l, key.asKeys(), opts, true)
}

func newMiddleware(l *locker.Locker, keysOf KeysFunc, opts []locker.LockOption, collapse bool) asynq.MiddlewareFunc {
	mistake := validateMiddleware(l, keysOf, opts)
	if l != nil {
		newestLocker.Store(l)
	}
	settings := lockopt.Apply(opts)
	return func(next asynq.Handler) asynq.Handler {
		return asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
			if mistake != nil {
				return mistake
			}
			keys, err := keysOf(ctx, task)
			if err == nil {
				keys, err = locker.SortKeys(keys)
			}
			if err != nil {
				return fmt.Errorf("joblock: no key for a task of type %q: %w: %w", task.Type(), err, asynq.SkipRetry)
			}
			k := lock{locker: l, key: keys[0], laterKeys: keys[1:], Settings: settings}
			if k.Label == "" {
				k.Label = labelOf(ctx, task)
			}
			if collapse {
				k.collapseType = task.Type()
			}
			job := func(ctx context.Context) error { return next.ProcessTask(ctx, task) }
			if k.Skip {
				return k.runOrSkip(ctx, job)
			}
			return k.run(ctx, job)
		})
	}
}

// labelOf keeps the end of a label that is too long, since the ID is what finds a task.
func labelOf(ctx context.Context, task *asynq.Task) string {
	label := task.Type()
	if id, ok := asynq.GetTaskID(ctx); ok {
		label += " " + id
	}
	return label[max(len(label)-locker.MaxLabelLen, 0):]
}

func validateMiddleware(l *locker.Locker, key KeysFunc, opts []locker.LockOption) error {
	switch {
	case l == nil:
		return errors.New("joblock: the middleware's Locker is nil")
	case key == nil:
		return errors.New("joblock: the middleware's KeyFunc is nil")
	}
	return locker.Validate("any key", opts...)
}
