package schedule

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/joblock/joblock/internal/lockopt"
	"github.com/joblock/joblock/internal/ticks"
	"github.com/joblock/joblock/internal/timing"
	"github.com/joblock/joblock/locker"
)

type job struct {
	name  string
	fn    func(context.Context, time.Time) error
	ticks ticks.Job // only the job's goroutine changes it, and never its Times

	// Guarded by the Scheduler's mu.
	next      time.Time
	heapIndex int                // in the jobHeap
	added     time.Time          // when it joined the present run
	isDue     bool               // there may be a tick that it has not looked at
	cancel    context.CancelFunc // of the job's goroutine; nil unless it has one
}

// work returns when each tick that is due has been run by some replica, or is given up.
func (r *run) work(ctx context.Context, j *job, leaveSlot func()) {
	for failures := 0; ctx.Err() == nil; {
		plan, err := j.ticks.Plan(ctx, r.now())
		ran := false
		switch {
		case err != nil:
		case plan.Tick.IsZero() && plan.LookAgain:
			leaveSlot()
			timing.Sleep(ctx, min(ticks.Grace, j.ticks.Times.Next(r.now()).Sub(r.now())))
			continue
		case plan.Tick.IsZero():
			return
		default:
			ran, err = r.runTick(ctx, j, plan, leaveSlot)
		}
		switch {
		case r.mustTryAgain(ctx, j, plan.Tick, ran, err, failures):
			timing.Sleep(ctx, 50*time.Millisecond<<min(failures, 4))
			failures++
		case !ran && (err != nil || lockopt.Apply(j.ticks.Locking).Skip):
			return
		case !ran && plan.MayBeOvertaken, !j.ticks.Times.Next(plan.Tick).After(r.now()):
			failures = 0
		default:
			return
		}
	}
}

// runTick leaves its slot once it is running the job, or has waited long for another to.
func (r *run) runTick(ctx context.Context, j *job, plan ticks.Plan, leaveSlot func()) (ran bool, err error) {
	defer time.AfterFunc(longestInSlot, leaveSlot).Stop()
	defer r.reportMeanwhile(ctx, j)()
	return j.ticks.Run(ctx, plan, func(ctx context.Context, tick time.Time) error {
		leaveSlot()
		return j.call(ctx, tick)
	})
}

// reportMeanwhile reports ticks as they are missed during a long run or wait, which may never end.
func (r *run) reportMeanwhile(ctx context.Context, j *job) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	report, times, done := j.ticks.Reporter(), j.ticks.Times, make(chan struct{})
	leastWait := r.locks.TTL() // or a job with very short periods might never get to begin
	timer := time.AfterFunc(max(times.Next(r.now()).Sub(r.now()), leastWait), func() {
		defer close(done)
		for ctx.Err() == nil {
			report(context.WithoutCancel(ctx), r.now()) // or a miss might be saved and not logged
			timing.Sleep(ctx, times.Next(r.now()).Sub(r.now()))
		}
	})
	return func() {
		cancel()
		if !timer.Stop() {
			<-done
		}
	}
}

// mustTryAgain also logs err, unless it is to be expected.
func (r *run) mustTryAgain(ctx context.Context, j *job, tick time.Time, ran bool, err error, failures int) bool {
	report := func(message string) {
		r.locks.Logger().ErrorContext(ctx, message, "job", j.name, "tick", tick.In(j.ticks.Times.Location), "error", err)
	}
	switch {
	case err == nil, ctx.Err() != nil && (!ran || errors.Is(err, context.Canceled)):
		return false
	case ran:
		report("joblock: a scheduled job failed")
		// These may also come from a lock of the job's own. The next plan tells.
		return errors.Is(err, locker.ErrLost) || errors.Is(err, locker.ErrClosed) || errors.Is(err, locker.ErrNotRun)
	case errors.Is(err, locker.ErrClosed):
		r.abort(locker.ErrClosed)
		return false
	case errors.Is(err, locker.ErrBusy): // the runner outlasted WaitAtMost
		return false
	case errors.Is(err, locker.ErrTickAhead):
		report("joblock: a tick was refused")
		return false
	case failures == 0 && !errors.Is(err, ticks.ErrPlanAgain):
		r.locks.Logger().ErrorContext(ctx, "joblock: a scheduled job cannot start; trying again", "job", j.name, "error", err)
	}
	return true
}

// call turns a panic or a Goexit into an error. Only a goroutine of its own can
// do so for the latter.
func (j *job) call(ctx context.Context, tick time.Time) error {
	result := make(chan error)
	go func() {
		err := errors.New("joblock: the job called runtime.Goexit") // unless fn returns or panics
		defer func() {
			if value := recover(); value != nil {
				err = fmt.Errorf("joblock: the job panicked: %v\n%s", value, debug.Stack())
			}
			result <- err
		}()
		err = j.fn(ctx, tick)
	}()
	return <-result
}
