package asynqlock

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hibiken/asynq"

	"github.com/joblock/joblock/middleware/asynqlock/internal/broker"
)

// innerHandler is the handler that asynq calls. The attempt, not the error of the
// user's handler, says whether the task steps aside: other middleware may have
// replaced the error.
func (s *Server) innerHandler(handler asynq.Handler) asynq.HandlerFunc {
	return func(ctx context.Context, task *asynq.Task) error {
		if err := ctx.Err(); err != nil { // asynq has given up on it, and may have begun its next attempt
			return err
		}
		a, ok := s.attempts.ofContext(ctx)
		if !ok && ctx.Err() != nil {
			return ctx.Err()
		}
		if !ok {
			s.stopSteppingAside("asynq has begun a task in a way that joblock did not see")
			return handler.ProcessTask(ctx, task)
		}
		defer a.unlockUnused()
		err := handler.ProcessTask(context.WithValue(ctx, scopeKey{}, scope{attempt: a}), task)
		if p := a.getParking(); p != nil {
			return p
		}
		return err
	}
}

// innerConfig returns cfg with callbacks that park the tasks which step aside,
// and keep that from the user's own.
func (s *Server) innerConfig(cfg asynq.Config) asynq.Config {
	onError, isFailure, retryDelay := cfg.ErrorHandler, cfg.IsFailure, cfg.RetryDelayFunc
	if retryDelay == nil {
		retryDelay = asynq.DefaultRetryDelayFunc
	}
	cfg.ErrorHandler = asynq.ErrorHandlerFunc(func(ctx context.Context, task *asynq.Task, err error) {
		if a, ok := s.attempts.ofContext(ctx); ok {
			defer a.enterCallback()()
			a.unlockUnused()
		}
		if p, ok := errors.AsType[*parking](err); ok {
			s.dispatcher.park(p)
		} else if onError != nil {
			onError.HandleError(ctx, task, err)
		}
	})
	cfg.IsFailure = func(err error) bool {
		return !isParking(err) && (isFailure == nil || isFailure(err))
	}
	cfg.RetryDelayFunc = func(n int, err error, task *asynq.Task) time.Duration {
		if isParking(err) {
			return 0
		}
		return retryDelay(n, err, task)
	}
	cfg.Logger = innerLogger{s.log.logger, s}
	cfg.TaskCheckInterval = time.Nanosecond // the dispatcher sleeps instead
	return cfg
}

func isParking(err error) bool {
	_, ok := errors.AsType[*parking](err)
	return ok
}

// innerLogger drops asynq's warning that it is archiving a task which has only stepped aside.
type innerLogger struct {
	asynq.Logger
	server *Server
}

func (l innerLogger) Warn(args ...any) {
	id, exhausted := broker.ExhaustedTask(fmt.Sprint(args...))
	parked := exhausted && slices.ContainsFunc(l.server.queues, func(queue *broker.Queue) bool {
		a, ok := l.server.attempts.get(queue.Name, id)
		return ok && a.parked.Load()
	})
	if !parked {
		l.Logger.Warn(args...)
	}
}
