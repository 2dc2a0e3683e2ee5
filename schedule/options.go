package schedule

import (
	"time"

	"github.com/joblock/joblock/internal/ticks"
	"github.com/joblock/joblock/locker"
)

// defaultCatchUp is how far back a replica looks unless [CatchUp] says otherwise.
const defaultCatchUp = 24 * time.Hour

// An Option configures [New].
type Option func(*Scheduler)

// WithLocation sets the time zone of specs that name none. The default is UTC.
// All replicas must use the same, so [time.Local] is seldom right.
func WithLocation(loc *time.Location) Option { return func(s *Scheduler) { s.loc = loc } }

// A JobOption configures one job.
type JobOption func(*ticks.Job)

// CatchUp sets how old a missed tick may be for a starting replica to run it, or with
// [EveryTick] for any replica. The default is 24 hours, and zero turns it off. A tick
// that was begun and not finished is run however old it is.
func CatchUp(within time.Duration) JobOption { return func(j *ticks.Job) { j.CatchUp = within } }

// EveryTick runs each tick that has been missed, oldest first. Without it they are
// merged: the newest is run, and the others are reported as missed.
func EveryTick() JobOption { return func(j *ticks.Job) { j.EveryTick = true } }

// Locking sets the options with which the job's key is taken, such as
// [locker.HoldAtMost]. A replica that gives up on a busy key, through
// [locker.WaitAtMost] or [locker.SkipIfBusy], does not stand in for the runner.
func Locking(opts ...locker.LockOption) JobOption {
	return func(j *ticks.Job) { j.Locking = append(j.Locking, opts...) }
}
