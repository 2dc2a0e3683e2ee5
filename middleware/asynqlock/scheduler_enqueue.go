package asynqlock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/joblock/joblock/internal/ticks"
	"github.com/joblock/joblock/internal/timing"
	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/middleware/asynqlock/internal/broker"
)

// latestTaskLife is how long the record of a named entry's latest task is kept.
// It is above the three weeks that asynq's default retries take.
const latestTaskLife = 30 * 24 * time.Hour

// retryWindow is how long a replica tries before it lets another, which may be
// able to reach Redis, have the tick.
const retryWindow = 5 * time.Second

// enqueueTick is an entry's job. The hooks are called once for each retryWindow.
func (s *Scheduler) enqueueTick(ctx context.Context, e *entry, tick time.Time) error {
	if s.opts.PreEnqueueFunc != nil {
		s.opts.PreEnqueueFunc(e.task, e.opts)
	}
	info, err := s.enqueueWithRetries(ctx, e, tick)
	if err == nil {
		s.log.printf(asynq.DebugLevel, "scheduler enqueued task %q", info.ID)
	}
	if s.opts.PostEnqueueFunc != nil {
		s.opts.PostEnqueueFunc(info, err)
	}
	if handler := s.opts.EnqueueErrorHandler; handler != nil && err != nil { //nolint:staticcheck // deprecated, but asynq still calls it
		handler(e.task, e.opts, err)
	}
	switch {
	case err == nil:
		return nil
	case heldBackByOption(err):
		return fmt.Errorf("%w: %w", ticks.ErrHeldBack, err)
	}
	return fmt.Errorf("%w: %w", locker.ErrNotRun, err)
}

// heldBackByOption reports whether Unique or TaskID kept a task out, as it was asked to.
func heldBackByOption(err error) bool {
	return errors.Is(err, asynq.ErrDuplicateTask) || errors.Is(err, asynq.ErrTaskIDConflict)
}

// A tickTask is an entry's task for one tick.
type tickTask struct {
	broker.Tick
	task    *asynq.Task
	opts    []asynq.Option
	fixedID string // from a TaskID, if there is one
}

// newTickTask reads the task and the options afresh, since PreEnqueueFunc may change them.
func newTickTask(e *entry, tick, next time.Time) (tickTask, error) {
	opts, err := e.allOptions()
	fixedID, _ := lastOption(opts, asynq.TaskIDOpt)
	id := tickTaskID(cmp.Or(fixedID, e.id), tick)
	return tickTask{
		Tick: broker.Tick{EntryID: e.id, At: tick, Queue: queueOf(opts), TaskID: id, KeepFor: time.Until(next) + locker.RecordLife},
		// The copy has no options of its own for asynq to append to, which would
		// be a race between entries that share a task.
		task: asynq.NewTaskWithHeaders(e.task.Type(), e.task.Payload(), e.task.Headers()),
		opts: append(opts, asynq.TaskID(id)), fixedID: fixedID,
	}, err
}

func (s *Scheduler) enqueueWithRetries(ctx context.Context, e *entry, tick time.Time) (*asynq.TaskInfo, error) {
	end := time.Now().Add(retryWindow)
	next, isRegistered := s.jobs.Next(e.name())
	if !isRegistered {
		next = time.Now()
	}
	if next.Before(end) {
		end = next
	}
	t, err := newTickTask(e, tick, next)
	if err != nil {
		return nil, err
	}
	for failures := 0; ; failures++ {
		// A try is never cancelled, so that a shutdown does not leave its outcome unknown.
		info, err := s.tryEnqueue(context.WithoutCancel(ctx), t)
		if err == nil || heldBackByOption(err) {
			return info, err
		}
		if failures == 0 {
			s.log.printf(asynq.WarnLevel, "scheduler could not enqueue task %q, and will try again: %v", t.TaskID, err)
		}
		pause := min(50*time.Millisecond<<min(failures, 4), time.Until(end))
		if !timing.Sleep(ctx, pause) || !time.Now().Before(end) {
			return nil, fmt.Errorf("joblock: enqueue task %q: %w", t.TaskID, err)
		}
	}
}

// tryEnqueue is safe to repeat.
func (s *Scheduler) tryEnqueue(ctx context.Context, t tickTask) (*asynq.TaskInfo, error) {
	if t.fixedID != "" {
		if err := s.followLatestTask(ctx, t); err != nil {
			return nil, err
		}
	}
	info, enqueuedAt, err := s.producer.Enqueue(ctx, t.Tick, t.task, t.opts)
	if err != nil {
		return nil, err
	}
	if err := broker.RecordEnqueue(ctx, s.redis, t.Tick, enqueuedAt); err != nil {
		s.log.printf(asynq.WarnLevel, "scheduler could not record enqueue event of enqueued task %q: %v", t.TaskID, err)
	}
	return info, nil
}

// findTask returns neither a task nor an error if there is no such task.
func (s *Scheduler) findTask(queue, id string) (*asynq.TaskInfo, error) {
	info, err := s.inspector.GetTaskInfo(queue, id)
	if errors.Is(err, asynq.ErrTaskNotFound) || errors.Is(err, asynq.ErrQueueNotFound) {
		return nil, nil
	}
	return info, err
}

// followLatestTask keeps what a fixed TaskID does in asynq, though each tick's
// task has an ID of its own: no task is added while the last is unfinished. The
// record is written before the enqueue, so that no task goes unrecorded.
func (s *Scheduler) followLatestTask(ctx context.Context, t tickTask) error {
	key := "joblock:asynq:latest:" + t.Queue + ":" + t.fixedID
	latest, err := s.redis.Get(ctx, key).Result()
	switch {
	case errors.Is(err, redis.Nil):
	case err != nil:
		return err
	case latest == t.TaskID:
		return nil
	default:
		info, err := s.findTask(t.Queue, latest)
		if err != nil {
			return err
		}
		if info != nil && unfinished(info) {
			return fmt.Errorf("%w: task %q is still %v", asynq.ErrTaskIDConflict, latest, info.State)
		}
	}
	return s.redis.Set(ctx, key, t.TaskID, latestTaskLife).Err()
}

func unfinished(info *asynq.TaskInfo) bool {
	return info.State != asynq.TaskStateCompleted && info.State != asynq.TaskStateArchived
}
