package schedule

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/joblock/joblock/internal/timing"
	"github.com/joblock/joblock/locker"
)

type job struct {
	name    string
	times   timetable
	loc     *time.Location
	fn      func(context.Context, time.Time) error
	catchUp time.Duration
	locking []locker.LockOption

	// Guarded by the Scheduler's mu.
	next      time.Time
	heapIndex int                // in the jobHeap
	cancel    context.CancelFunc // of the job's goroutine; nil while it is idle
	waiting   *dueTick           // the newest that came while that goroutine was at work
}

// A dueTick is a tick that this replica is to run, unless another does.
type dueTick struct {
	tick   time.Time
	missed bool // it fell before the start, so it is for a job that has run before
}

// offerLocked gives a job a tick, in place of any that it has not begun.
func (r *run) offerLocked(j *job, t dueTick) {
	switch {
	case r.ctx.Err() != nil:
	case j.cancel != nil:
		j.waiting = &t
	default:
		ctx, cancel := context.WithCancel(r.ctx)
		j.cancel = cancel
		r.goroutines.Go(func() {
			defer cancel()
			for next := &t; next != nil; next = r.takeWaiting(j) {
				r.runTick(ctx, j, *next)
			}
		})
	}
}

func (r *run) takeWaiting(j *job) *dueTick {
	r.mu.Lock()
	defer r.mu.Unlock()
	t := j.waiting
	j.waiting = nil
	if t == nil {
		j.cancel = nil
	}
	return t
}

func (r *run) superseded(j *job) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return j.waiting != nil
}

// runTick returns when the tick has been run by some replica, or is given up.
func (r *run) runTick(ctx context.Context, j *job, t dueTick) {
	report := func(message string, err error) {
		r.locks.Logger().ErrorContext(ctx, message, "job", j.name, "tick", t.tick.In(j.loc), "error", err)
	}
	for failures := 0; ctx.Err() == nil; failures++ {
		ran, err := r.attempt(ctx, j, t)
		switch {
		case err == nil, ctx.Err() != nil && (!ran || errors.Is(err, context.Canceled)):
			return
		case ran:
			report("joblock: a scheduled job failed", err)
			// These may also come from a lock of the job's own. The mark
			// tells the next attempt whether the tick still needs running.
			if !errors.Is(err, locker.ErrLost) && !errors.Is(err, locker.ErrClosed) && !errors.Is(err, locker.ErrNotRun) {
				return
			}
		case errors.Is(err, locker.ErrClosed):
			r.abort(locker.ErrClosed)
			return
		case errors.Is(err, locker.ErrBusy): // the runner outlasted WaitAtMost
			return
		case errors.Is(err, locker.ErrTickAhead):
			report("joblock: a tick was refused", err)
			return
		case failures == 0:
			report("joblock: a scheduled job cannot start; trying until its next tick", err)
		}
		if r.superseded(j) || !backOff(ctx, failures) || r.superseded(j) {
			return
		}
	}
}

func (r *run) attempt(ctx context.Context, j *job, t dueTick) (ran bool, err error) {
	if t.missed {
		last, err := r.locks.LastTick(ctx, j.name)
		if err != nil || last.IsZero() || !last.Before(t.tick) {
			return false, err
		}
	}
	tick := t.tick.In(j.loc)
	return r.locks.Once(ctx, j.name, tick, func(ctx context.Context) error { return j.call(ctx, tick) }, j.locking...)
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

// abort ends the run with err.
func (r *run) abort(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ctx.Err() == nil {
		r.err = err
		r.stop()
	}
}

// backOff sleeps after this many earlier failures, and reports whether ctx is still live.
func backOff(ctx context.Context, failures int) bool {
	return timing.Sleep(ctx, 50*time.Millisecond<<min(failures, 4))
}
