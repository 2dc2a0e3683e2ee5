package asynqlock

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/hibiken/asynq"

	"github.com/joblock/joblock/locker"
)

// Why a task steps aside, other than an error from the Locker.
var (
	errNoSeat    = errors.New("too many tasks are waiting")
	errImpatient = errors.New("waiting longer would use up its timeout")
	errStopping  = errors.New("the server is stopping")
)

type visitKey struct{}

// A visit is one stay of a task in a slot of a Server. The lock middlewares find
// it in their context, and share it when they are stacked.
type visit struct {
	server    *Server
	task      *asynq.Task
	queue, id string
	lastTry   bool // any error makes asynq archive the task

	mu      sync.Mutex
	info    *asynq.TaskInfo // read on demand
	marked  bool            // its result begins with waitingMark
	waited  time.Duration   // for all of its keys
	absence *absence        // set if it is stepping aside
}

// host runs the handler for one visit. The visit, not the handler's error, says
// whether the task steps aside: other middleware may have replaced the error.
func (s *Server) host(ctx context.Context, task *asynq.Task, handler asynq.Handler) error {
	v := &visit{server: s, task: task}
	v.queue, _ = asynq.GetQueueName(ctx)
	v.id, _ = asynq.GetTaskID(ctx)
	retried, _ := asynq.GetRetryCount(ctx)
	maxRetry, _ := asynq.GetMaxRetry(ctx)
	v.lastTry = retried >= maxRetry

	err := handler.ProcessTask(context.WithValue(ctx, visitKey{}, v), task)
	a := v.leaving()
	if a == nil {
		return err
	}
	v.mark(true)
	due := time.Now().Add(s.room.timeAside())
	if !a.until.IsZero() && a.until.Before(due) {
		due = a.until
	}
	if v.lastTry && s.archiveIsPast(v.queue, archiveRoom) {
		// The task can only pass through, to the back of its queue. The pause
		// keeps a backlog from going round as fast as Redis can turn it.
		time.Sleep(recallTick)
		due = time.Now()
	}
	a.backBy = due.Add(recallLeeway)
	s.room.shelve(absentee{key: a.key, queue: v.queue, id: v.id, archived: v.lastTry, due: due, moved: ctx.Done()})
	return a
}

// do is [locker.Locker.Do], with a wait that may end in the task stepping aside.
func (v *visit) do(ctx context.Context, l *locker.Locker, key string, job func(context.Context) error, opts []locker.LockOption) error {
	a := &absence{key: key, since: time.Now()}
	limit, bounded := locker.WaitLimit(opts...)
	if limit > 0 {
		if last, ok := lastAbsence(v.history()); ok && last.key == key && last.since.Before(a.since) {
			a.since = last.since
		}
		if limit = max(limit-time.Since(a.since), 0); limit > 0 {
			a.until = time.Now().Add(limit)
		}
		opts = append(slices.Clip(opts), locker.WaitAtMost(limit))
	}

	waiting, interrupt := context.WithCancelCause(ctx)
	defer interrupt(nil)
	g := v.server.room.enter(key, interrupt)
	defer v.server.room.leave(g)
	endWait := v.watch(ctx, g, !bounded || limit > 0)
	defer endWait()

	ran := false
	err := l.Do(waiting, key, func(ctx context.Context) error {
		endWait()
		if !v.server.room.begin(g) { // the grant and the interruption came together
			return ctx.Err()
		}
		ran = true
		v.setLeaving(nil)
		v.mark(false)
		err := job(ctx)
		if v.leaving() != nil {
			v.server.unlockAside(ctx)
		}
		return err
	}, opts...)
	if ran {
		return err
	}
	endWait()
	why := excuse(waiting, err)
	if why == nil {
		v.mark(false)
		return err
	}
	a.why = why.Error()
	v.setLeaving(a)
	return fmt.Errorf("%w for key %q: %s", ErrSteppedAside, key, a.why)
}

// excuse returns why a task whose wait ended with err is to step aside, or nil
// if err is its result: a skip, the end of WaitAtMost, a mistake that waiting
// cannot mend, or a cancellation that is not this package's or a lease's.
func excuse(waiting context.Context, err error) error {
	isAny := func(err error, targets ...error) bool {
		return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
	}
	switch cause := context.Cause(waiting); {
	case err == nil || isAny(err, locker.ErrBusy, locker.ErrNested):
		return nil
	case isAny(cause, errNoSeat, errImpatient, errStopping, locker.ErrLost, locker.ErrClosed):
		return cause
	case cause != nil || errors.Is(err, locker.ErrRefused):
		return nil
	}
	return err // the store is away, or the Locker closed
}

// watch interrupts g's wait when the task's patience ends, and if it may queue,
// finds it a seat once the wait proves long. After end returns it does neither.
func (v *visit) watch(ctx context.Context, g *guest, queues bool) (end func()) {
	began, room := time.Now(), v.server.room
	impatient := time.AfterFunc(v.patience(ctx), func() { room.dismiss(g, errImpatient) })
	settled := make(chan struct{})
	settling := time.AfterFunc(g.grace, func() {
		defer close(settled)
		if queues {
			_, returning := lastAbsence(v.history())
			room.seat(g, returning)
			v.mark(true)
		}
	})
	return sync.OnceFunc(func() {
		impatient.Stop()
		if !settling.Stop() {
			<-settled // or its mark could land after the one that clears it
		}
		v.mu.Lock()
		defer v.mu.Unlock()
		v.waited += time.Since(began)
	})
}

// patience is how much longer the task may wait. asynq's timeout began when the
// task was dequeued and cannot be moved, so all waits together get a tenth of it.
// The floor gives a task whose Deadline is near the time to take a free key.
func (v *visit) patience(ctx context.Context) time.Duration {
	deadline, ok := ctx.Deadline()
	if !ok { // some middleware has detached the context
		return longestAside
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	total := time.Until(deadline) + v.waited
	return max(total/10, min(total/2, 100*time.Millisecond)) - v.waited
}

// history returns the task as Redis had it on arrival. If Redis does not answer,
// the task is taken for a new one.
func (v *visit) history() *asynq.TaskInfo {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.info == nil {
		info, err := v.server.inspector.GetTaskInfo(v.queue, v.id)
		if err != nil {
			v.server.warn("read a task that needs a key", err)
			return &asynq.TaskInfo{}
		}
		info.Result, v.marked = bytes.CutPrefix(info.Result, waitingMark)
		v.info = info
	}
	return v.info
}

// mark puts waitingMark before the result of a task on its last try, or takes
// it away. The mark stays while the task is aside, to cover its next arrival.
func (v *visit) mark(waiting bool) {
	if !v.lastTry {
		return
	}
	result := v.history().Result
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.info == nil || v.marked == waiting {
		return
	}
	if waiting {
		result = slices.Concat(waitingMark, result)
	}
	if _, err := v.task.ResultWriter().Write(result); err != nil {
		v.server.warn("note whether a task is waiting", err)
		return
	}
	v.marked = waiting
}

func (v *visit) leaving() *absence {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.absence
}

func (v *visit) setLeaving(a *absence) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.absence = a
}

// unlockAside gives up the outer lease of a task that steps aside for an inner
// key, and does not wait for the store: in an outage that could take longer than
// the task's timeout has left. Unlock ends ctx before it calls the store.
func (s *Server) unlockAside(ctx context.Context) {
	lease, _ := locker.FromContext(ctx)
	s.mu.Lock()
	if s.closed {
		s.mu.Unlock()
		return
	}
	s.unlocks.Go(func() { _ = lease.Unlock() }) // the Locker logs a store that fails
	s.mu.Unlock()
	<-ctx.Done()
}
