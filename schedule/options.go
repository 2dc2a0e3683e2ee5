package schedule

import (
	"time"

	"github.com/joblock/joblock/locker"
)

// defaultCatchUp is how far back a starting replica looks unless [CatchUp] says
// otherwise. It keeps a tick from falling between a replica that stops and the
// one that replaces it.
const defaultCatchUp = 10 * time.Second

// An Option configures [New].
type Option func(*Scheduler)

// WithLocation sets the time zone of specs that name none. The default is UTC.
// All replicas must use the same, so [time.Local] is seldom right.
func WithLocation(loc *time.Location) Option { return func(s *Scheduler) { s.loc = loc } }

// A JobOption configures one job.
type JobOption func(*job)

// CatchUp runs, when the job starts on this replica, the newest tick that was
// missed within this time; none if the job has never run on any replica. The
// default is 10 s, and zero turns it off.
func CatchUp(within time.Duration) JobOption { return func(j *job) { j.catchUp = within } }

// Locking sets the options with which the job's key is taken, such as
// [locker.HoldAtMost]. A replica that gives up on a busy key, through
// [locker.WaitAtMost] or [locker.SkipIfBusy], does not stand in for the runner.
func Locking(opts ...locker.LockOption) JobOption {
	return func(j *job) { j.locking = append(j.locking, opts...) }
}
