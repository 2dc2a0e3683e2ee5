package broker

import (
	"cmp"
	"context"
	"time"
)

// A Task is one attempt at a task, from its dequeue until it is finished or parked.
type Task struct {
	Queue            *Queue
	ID               string
	Backlog          string // the one in which it still has its place, if any
	MissedTurns      int    // how often its key was granted while no slot was free
	HasRun           bool   // an earlier attempt failed or was interrupted
	QueueHasBacklogs bool

	message    string
	attempt    int64 // when it was dequeued, by Redis's clock
	ticket     int64 // its place in backlogs; 0 if it has never waited
	timed      time.Duration
	dequeuedAt time.Time
}

// HasWaited reports whether the task has been in a backlog since it last failed.
func (t *Task) HasWaited() bool { return t.ticket != 0 }

// TimedWait returns how long ago it was first parked with [Place.StartTimer], or zero.
func (t *Task) TimedWait() time.Duration {
	if t.timed == 0 {
		return 0
	}
	return t.timed + time.Since(t.dequeuedAt)
}

// Deadline returns the time of the task's asynq.Deadline option, if it has one.
func (t *Task) Deadline() (deadline time.Time, ok bool) {
	seconds := decodeMessage(t.message).deadline
	return time.Unix(seconds, 0), seconds != 0
}

// OthersAreAhead reports whether an older task waits in the backlog.
func (t *Task) OthersAreAhead(ctx context.Context, backlog string) (bool, error) {
	r, err := t.Queue.run(ctx, "ahead", backlog, cmp.Or(t.ticket, t.attempt))
	return r.flag(), err
}

// Collapse reports whether another task of this type waits in the backlog. If
// none does and t is sure to run, t joins it, and must be parked or leave.
func (t *Task) Collapse(ctx context.Context, backlog, taskType string, sureToRun bool) (bool, error) {
	r, err := t.Queue.run(ctx, "collapse", t.ID, t.attempt, backlog, taskType, sureToRun)
	return r.flag(), err
}

// Leave takes the task out of the backlog, and reports whether others wait there.
func (t *Task) Leave(ctx context.Context, backlog string) (othersWait bool, err error) {
	r, err := t.Queue.run(ctx, "leave", t.ID, t.attempt, backlog)
	return r.flag(), err
}

// A Place says where and how a task is to wait.
type Place struct {
	Turn                 // that brings it back
	ReturnAt   time.Time // when it comes back even without its turn; zero for never
	StartTimer bool
}

// Park moves the task from its slot to a backlog, and leaves its message as it is.
func (t *Task) Park(ctx context.Context, p Place) (isHead bool, err error) {
	var returnIn any = ""
	if !p.ReturnAt.IsZero() {
		returnIn = time.Until(p.ReturnAt).Microseconds()
	}
	r, err := t.Queue.run(ctx, "park", t.ID, t.attempt, p.Backlog, p.Limits, returnIn, p.StartTimer)
	return r.flag(), err
}

// Finish makes asynq's call, unless the attempt has already ended. It reports
// whether that has given another task its turn.
func (t *Task) Finish(ctx context.Context, call Call) (offered bool, err error) {
	r, err := readReply(t.Queue.runAround(ctx, "finish", call, t.attempt))
	return r.flag(), err
}

// FinishAny is [Task.Finish] for whichever attempt is under way, as when asynq
// recovers the tasks of a dead server.
func (q *Queue) FinishAny(ctx context.Context, call Call) (offered bool, err error) {
	return (&Task{Queue: q}).Finish(ctx, call)
}
