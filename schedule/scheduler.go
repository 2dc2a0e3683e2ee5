package schedule

import (
	"container/heap"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/joblock/joblock/internal/ticks"
	"github.com/joblock/joblock/internal/timetable"
	"github.com/joblock/joblock/locker"
)

// A Scheduler is one replica's list of jobs. It is safe for concurrent use, and
// jobs may be added and removed while it runs.
type Scheduler struct {
	locks *locker.Locker
	loc   *time.Location
	now   func() time.Time
	added chan struct{} // wakes the clock loop

	mu   sync.Mutex // also guards the changing fields of each job and run
	jobs map[string]*job
	run  *run // nil unless Run is in progress
}

// New returns a Scheduler with no jobs. A nil Locker or location is reported by
// [Scheduler.Add] and [Scheduler.Run].
func New(l *locker.Locker, opts ...Option) *Scheduler {
	s := &Scheduler{locks: l, loc: time.UTC, now: time.Now, added: make(chan struct{}, 1), jobs: map[string]*job{}}
	for _, opt := range opts {
		opt(s)
	}
	return s
}

func (s *Scheduler) validate() error {
	switch {
	case s.locks == nil:
		return errors.New("the Locker is nil")
	case s.loc == nil:
		return errors.New("WithLocation: the location is nil")
	}
	return nil
}

// Add has fn run once at each tick of spec, across all replicas that add the
// same name. The name is the job's key in the Locker. After an error nothing
// has been added.
//
// A spec is five cron fields, a descriptor such as "@daily", or "@every 90s",
// which ticks at multiples of its duration since the Unix epoch. It may begin
// with a zone, as in "CRON_TZ=Europe/Paris 30 2 * * *". The tick that fn is
// given is in that zone.
//
// An error or panic of fn is logged and observed, and its tick counts as run,
// unless the replica was stopping or had lost the key, or the error is a
// [locker.ErrNotRun]: then the replicas try it in turn until the next tick.
// A tick that is not run is reported as missed; see [locker.Locker.Jobs].
func (s *Scheduler) Add(name, spec string, fn func(ctx context.Context, tick time.Time) error, opts ...JobOption) error {
	if err := s.add(&job{name: name, fn: fn, ticks: ticks.Job{Locks: s.locks, Key: name, CatchUp: defaultCatchUp}}, spec, opts); err != nil {
		return fmt.Errorf("joblock: schedule %.200q: %w", name, err)
	}
	return nil
}

func (s *Scheduler) add(j *job, spec string, opts []JobOption) (err error) {
	for _, opt := range opts {
		opt(&j.ticks)
	}
	if err := errors.Join(s.validate(), locker.Validate(j.name, j.ticks.Locking...)); err != nil {
		return err
	}
	switch {
	case j.fn == nil:
		return errors.New("the function is nil")
	case j.ticks.CatchUp < 0:
		return fmt.Errorf("CatchUp(%v): the time must not be negative", j.ticks.CatchUp)
	}
	if j.ticks.Times, err = timetable.Parse(spec, s.loc); err != nil {
		return fmt.Errorf("spec %q: %w", spec, err)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.jobs[j.name] != nil {
		return errors.New("the name is already in use")
	}
	s.jobs[j.name] = j
	if s.run != nil {
		s.run.startLocked(j, s.run.readClockLocked())
		select {
		case s.added <- struct{}{}:
		default:
		}
	}
	return nil
}

// Remove takes a job off this replica, and reports whether it was there. A run
// in progress is cancelled as at shutdown; [Scheduler.Run] waits for it, and
// Remove does not.
func (s *Scheduler) Remove(name string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	j := s.jobs[name]
	if j == nil {
		return false
	}
	delete(s.jobs, name)
	if s.run != nil {
		heap.Remove(&s.run.byNextTick, j.heapIndex)
		if j.cancel != nil {
			j.cancel()
		}
	}
	return true
}

// Next returns the job's first tick from now, or false if there is no such job.
func (s *Scheduler) Next(name string) (time.Time, bool) {
	s.mu.Lock()
	j := s.jobs[name]
	s.mu.Unlock()
	if j == nil {
		return time.Time{}, false
	}
	return j.ticks.Times.Next(s.now()).In(j.ticks.Times.Location), true
}

// Run runs the jobs until ctx ends, then cancels those in progress, waits for
// them and returns nil. If a tick finds the Locker closed, it stops in the same
// way and returns [locker.ErrClosed]. It may be called again once it has returned.
func (s *Scheduler) Run(ctx context.Context) error {
	// Once counts a job that fails at its caller's deadline as run, so jobs
	// see the end of ctx only as a cancellation.
	jobs, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	r := &run{Scheduler: s, ctx: jobs, stop: stop}
	if err := s.validate(); err != nil {
		return fmt.Errorf("joblock: schedule: %w", err)
	}
	if ctx.Err() != nil {
		return nil
	}
	if err := r.begin(); err != nil {
		return err
	}
	r.watchClock(ctx.Done())
	return r.end()
}
