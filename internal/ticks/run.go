package ticks

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/joblock/joblock/internal/jobrecord"
	"github.com/joblock/joblock/internal/lockopt"
	"github.com/joblock/joblock/locker"
)

// ErrHeldBack in a job's error says that its tick is not to be run, by anyone. It is reported as missed.
var ErrHeldBack = errors.New("the tick was held back")

// Run has fn run the plan's tick, unless another replica does. ran reports whether fn was called.
func (j *Job) Run(ctx context.Context, plan Plan, fn func(ctx context.Context, tick time.Time) error) (ran bool, err error) {
	tick := plan.Tick.In(j.Times.Location)
	var beginErr error
	_, err = j.Locks.Once(ctx, j.Key, tick, func(ctx context.Context) error {
		record, err := j.begin(ctx, plan)
		if err != nil {
			beginErr = err
			return lockopt.ErrTickSkipped
		}
		ran = true
		err = fn(ctx, tick)
		j.end(ctx, record, err)
		if errors.Is(err, ErrHeldBack) {
			return lockopt.ErrTickSkipped
		}
		return err
	}, j.Locking...)

	if err == nil && !ran && !lockopt.Apply(j.Locking).Skip {
		j.foundRun = tick
	}
	if err == nil && !errors.Is(beginErr, errSettled) {
		err = beginErr
	}
	switch {
	case !ran && err != nil:
		j.trouble = err.Error()
	case !ran && lockopt.Apply(j.Locking).Skip:
		j.trouble = "its key was busy"
	default:
		j.trouble = ""
	}
	return ran, err
}

var (
	errSettled = errors.New("the tick has been begun or missed")
	// ErrPlanAgain means that an earlier tick has been left unfinished since the plan was made.
	ErrPlanAgain = errors.New("an earlier tick is unfinished")
)

// begin records the run. The job's key is held, so no other run is under way.
func (j *Job) begin(ctx context.Context, plan Plan) (jobrecord.Record, error) {
	if plan.isAhead { // Once has refused it, unless it had to wait
		return plan.record, fmt.Errorf("%w: check this host's clock", locker.ErrTickAhead)
	}
	tick, started := plan.Tick.UTC(), time.Now().UTC()
	return j.update(ctx, plan.record, func(r *jobrecord.Record) error {
		if isUnfinished(r.Run) && !r.Run.Tick.Equal(tick) {
			mark, _, err := j.Locks.JobRecords().Mark(ctx, j.Key)
			if err != nil {
				return err
			}
			takeInMark(r, mark)
		}
		switch {
		case isUnfinished(r.Run) && r.Run.Tick.Equal(tick):
		case !tick.After(r.Settled):
			return errSettled
		case isUnfinished(r.Run) && j.FromCrontab:
			miss(r, 1, r.Run.Tick, "its run was interrupted")
		case isUnfinished(r.Run):
			return ErrPlanAgain
		}
		r.Type = j.Type
		if r.Older.Spec == j.Times.Text {
			j.missOlder(r, tick.Add(-instant), differentSpecs)
			r.Older.Settled = later(r.Older.Settled, tick)
		}
		r.Settled = later(r.Settled, tick)
		j.missOvertaken(r)
		r.Run = jobrecord.Run{Tick: tick, Outcome: string(locker.OutcomeRunning), Holder: j.Locks.JobRecords().Holder(), Started: started}
		return nil
	})
}

// end records the outcome before the key is freed. If it cannot, the mark still says whether the tick was run.
func (j *Job) end(ctx context.Context, record jobrecord.Record, jobErr error) {
	run := record.Run
	outcome, cause := outcomeOf(ctx, j.Key, jobErr)
	run.Outcome, run.Duration = string(outcome), time.Since(run.Started)
	if cause != nil {
		run.Error = shorten(cause.Error())
	}
	_, _ = j.update(context.WithoutCancel(ctx), record, func(r *jobrecord.Record) error { // the Locker logs an outage
		if !r.Run.Started.Equal(run.Started) { // the lease was lost, and another run has begun
			return nil
		}
		r.Run = run
		hasOlderSpec := r.Older.Spec == j.Times.Text
		canBePlanned := hasOlderSpec || r.Spec == j.Times.Text && run.Tick.After(r.Since)
		switch {
		case outcome != locker.OutcomeNotRun:
		case errors.Is(jobErr, ErrHeldBack), r.Settled.After(run.Tick), !canBePlanned:
			miss(r, 1, run.Tick, run.Error)
		default: // it is due again
			r.Settled = run.Tick.Add(-instant)
			if hasOlderSpec {
				r.Older.Due = later(r.Older.Due, run.Tick)
			}
			r.Older.Settled = earlier(r.Older.Settled, r.Settled)
		}
		return nil
	})
}

// outcomeOf agrees with [locker.Locker.Once] on which runs count.
func outcomeOf(ctx context.Context, key string, jobErr error) (_ locker.Outcome, cause error) {
	lease, _ := locker.LeaseFor(ctx, key)
	ended := lease.Err()
	switch {
	case errors.Is(ended, locker.ErrRevoked) || errors.Is(ended, locker.ErrHeldTooLong):
		return locker.OutcomeFailed, ended
	case ended != nil:
		return locker.OutcomeInterrupted, ended
	case jobErr == nil:
		return locker.OutcomeSucceeded, nil
	case errors.Is(jobErr, ErrHeldBack):
		return locker.OutcomeNotRun, jobErr
	case ctx.Err() != nil:
		return locker.OutcomeInterrupted, jobErr
	case errors.Is(jobErr, locker.ErrNotRun):
		return locker.OutcomeNotRun, jobErr
	}
	return locker.OutcomeFailed, jobErr
}

// Refuse shows in [locker.Locker.Jobs], for a time, a job that could not be added.
func Refuse(ctx context.Context, locks *locker.Locker, key, spec, taskType string, cause error, showFor time.Duration) error {
	r, err := locks.JobRecords().Load(ctx, key)
	if err == nil {
		r.Spec, r.Type, r.KeepUntil = shorten(spec), shorten(taskType), time.Now().Add(showFor)
		r.Run = jobrecord.Run{Outcome: string(locker.OutcomeRefused), Error: shorten(cause.Error())}
		_, _, err = locks.JobRecords().Save(ctx, key, r) // if another replica has written, it says the same
	}
	return err
}

// shorten keeps a record small.
func shorten(text string) string { return fmt.Sprintf("%.500s", text) }
