package asynqlock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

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
	if tick.Equal(e.enqueued) { // the lease ended between the enqueue and the mark
		return nil
	}
	if s.opts.PreEnqueueFunc != nil {
		s.opts.PreEnqueueFunc(e.task, e.opts)
	}
	info, err := s.enqueueWithRetries(ctx, newTickTask(e, tick))
	if err == nil {
		e.enqueued = tick
		s.log.printf(asynq.DebugLevel, "scheduler enqueued task %q", info.ID)
	}
	if s.opts.PostEnqueueFunc != nil {
		s.opts.PostEnqueueFunc(info, err)
	}
	if handler := s.opts.EnqueueErrorHandler; handler != nil && err != nil { //nolint:staticcheck // deprecated, but asynq still calls it
		handler(e.task, e.opts, err)
	}
	if err == nil || heldBackByOption(err) {
		return nil
	}
	return fmt.Errorf("%w: %w", locker.ErrNotRun, err)
}

// heldBackByOption reports whether Unique or TaskID kept a task out, as it was asked to.
func heldBackByOption(err error) bool {
	return errors.Is(err, asynq.ErrDuplicateTask) || errors.Is(err, asynq.ErrTaskIDConflict)
}

// A tickTask is an entry's task for one tick.
type tickTask struct {
	entry     *entry
	id, queue string
	name      string // from a TaskID, if there is one
	unique    bool
	opts      []asynq.Option
}

// newTickTask reads the options afresh, since PreEnqueueFunc may change them.
func newTickTask(e *entry, tick time.Time) tickTask {
	opts := e.all()
	name, _ := lastOption[string](opts, asynq.TaskIDOpt)
	queue, _ := lastOption[string](opts, asynq.QueueOpt)
	_, unique := lastOption[time.Duration](opts, asynq.UniqueOpt)
	id := tickTaskID(cmp.Or(name, e.id), tick)
	return tickTask{
		entry: e, id: id, queue: cmp.Or(queue, "default"), name: name, unique: unique,
		opts: append(opts, asynq.TaskID(id)),
	}
}

func (s *Scheduler) enqueueWithRetries(ctx context.Context, t tickTask) (*asynq.TaskInfo, error) {
	end := time.Now().Add(retryWindow)
	if next, _ := s.jobs.Next(t.entry.key()); next.Before(end) {
		end = next
	}
	for failures := 0; ; failures++ {
		// A try is never cancelled: one that took effect and was reported as
		// failed would have another replica enqueue the tick again.
		info, err := s.tryEnqueue(context.WithoutCancel(ctx), t)
		if err == nil || heldBackByOption(err) {
			return info, err
		}
		if failures == 0 {
			s.log.printf(asynq.WarnLevel, "scheduler could not enqueue task %q, and will try until its next tick: %v", t.id, err)
		}
		pause := min(50*time.Millisecond<<min(failures, 4), time.Until(end))
		if !timing.Sleep(ctx, pause) || !time.Now().Before(end) {
			return nil, fmt.Errorf("joblock: enqueue task %q: %w", t.id, err)
		}
	}
}

// tryEnqueue is safe to repeat for as long as asynq keeps the task.
func (s *Scheduler) tryEnqueue(ctx context.Context, t tickTask) (*asynq.TaskInfo, error) {
	if t.name != "" {
		if err := s.followLatestTask(ctx, t); err != nil {
			return nil, err
		}
	}
	// The copy has no options of its own for asynq to append to, which would
	// be a race between entries that share a task.
	task := t.entry.task
	info, err := s.client.EnqueueContext(ctx, asynq.NewTaskWithHeaders(task.Type(), task.Payload(), task.Headers()), t.opts...)
	if !heldBackByOption(err) {
		return info, err
	}

	// What is in the way may be this very task, from a try whose reply was lost
	// or from a replica that died before it marked the tick.
	sameID := errors.Is(err, asynq.ErrTaskIDConflict)
	if sameID && t.unique {
		if err := broker.NewQueue(s.redis, t.queue).UndoUnique(ctx, task, t.id); err != nil {
			return nil, err
		}
	}
	info, findErr := s.findTask(t.queue, t.id)
	switch {
	case findErr != nil || info != nil:
		return info, findErr
	case sameID: // and it has finished since
		return &asynq.TaskInfo{
			ID: t.id, Queue: t.queue, Type: task.Type(), Payload: task.Payload(), Headers: task.Headers(), State: asynq.TaskStateCompleted,
		}, nil
	}
	return nil, err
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
	key := "joblock:asynq:latest:" + t.queue + ":" + t.name
	latest, err := s.redis.Get(ctx, key).Result()
	switch {
	case errors.Is(err, redis.Nil):
	case err != nil:
		return err
	case latest == t.id:
		return nil
	default:
		info, err := s.findTask(t.queue, latest)
		if err != nil {
			return err
		}
		if info != nil && unfinished(info) {
			return fmt.Errorf("%w: task %q is still %v", asynq.ErrTaskIDConflict, latest, info.State)
		}
	}
	return s.redis.Set(ctx, key, t.id, latestTaskLife).Err()
}

func unfinished(info *asynq.TaskInfo) bool {
	return info.State != asynq.TaskStateCompleted && info.State != asynq.TaskStateArchived
}
