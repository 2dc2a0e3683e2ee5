package ticks

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/joblock/joblock/internal/jobrecord"
	"github.com/joblock/joblock/internal/timetable"
	"github.com/joblock/joblock/locker"
)

// Grace is how long a replica that will not run a tick leaves it to others, before it reports it.
const Grace = 2 * time.Second

// instant is less than the time between any two ticks.
const instant = time.Microsecond

// A Plan is what a replica is to do about a job now.
type Plan struct {
	Tick      time.Time // to run; zero if there is none
	LookAgain bool      // after Grace
	// MayBeOvertaken says that the replica has an older spec than the record. If it does
	// not get to run the tick, only its next plan can tell whether another has.
	MayBeOvertaken bool

	record  jobrecord.Record
	isAhead bool // of the store's clock, so the tick is to be refused
}

// Plan reports the ticks that will never be run, and chooses the next one that is due.
func (j *Job) Plan(ctx context.Context, now time.Time) (Plan, error) {
	if now.Before(j.Added) { // the clock has been set back
		j.Added = now
	}
	plan, err := j.plan(ctx, now.UTC())
	for errors.Is(err, errOtherJob) {
		j.leaveKey(ctx, plan.record, now)
		plan, err = j.plan(ctx, now.UTC())
	}
	if err != nil {
		j.trouble = err.Error()
	}
	return plan, err
}

func (j *Job) plan(ctx context.Context, now time.Time) (plan Plan, err error) {
	record, err := j.findKey(ctx)
	if err != nil {
		return plan, err
	}
	mark, storeNow, err := j.Locks.JobRecords().Mark(ctx, j.Key)
	if err != nil {
		return plan, err
	}
	if now.Sub(storeNow) > locker.MaxTickLead { // a wild clock must settle nothing
		tick, _ := j.Times.Newest(j.Added, now)
		return Plan{Tick: tick, isAhead: true}, nil
	}
	var unrecorded int64
	record, err = j.update(ctx, record, func(r *jobrecord.Record) error {
		if j.isOtherJobs(r, mark) {
			return errOtherJob
		}
		unrecorded = j.unrecordedBefore(r, mark)
		takeInMark(r, mark)
		j.takeKey(r)
		j.introduce(r, mark)
		j.missOvertaken(r)
		plan = j.choose(r, now)
		return nil
	})
	plan.record = record
	if err == nil {
		j.reportUnrecorded(ctx, unrecorded, mark)
		j.hasKey = j.target.Name != ""
		j.settled = later(j.settled, record.Settled)
	}
	return plan, err
}

// Reporter returns a function that only reports missed ticks, and may be called during [Job.Run].
func (j *Job) Reporter() func(ctx context.Context, now time.Time) {
	copied := *j
	return func(ctx context.Context, now time.Time) {
		if copied.fallback == nil {
			_, _ = copied.Plan(ctx, now) // the Locker logs an outage, and the next plan makes up for it
		}
	}
}

func isTickOf(times timetable.Spec, t time.Time) bool { return times.Next(t.Add(-instant)).Equal(t) }

func isUnfinished(run jobrecord.Run) bool {
	outcome := locker.Outcome(run.Outcome)
	return outcome == locker.OutcomeRunning || outcome == locker.OutcomeInterrupted
}

// choose also counts in r the ticks that it passes over.
func (j *Job) choose(r *jobrecord.Record, now time.Time) (plan Plan) {
	settled := r.Settled
	from := later(r.Settled, r.Since)
	if r.Spec != j.Times.Text {
		from = later(r.Settled, j.Added)
		plan.MayBeOvertaken = true
	}
	if newest, isDue := j.Times.Newest(from, now); isDue {
		passUpTo := newest.Add(-instant)
		switch {
		case !newest.After(j.Added.Add(-j.CatchUp)):
			plan.LookAgain = now.Sub(newest) < Grace
			if !plan.LookAgain {
				passUpTo = newest
			}
		case j.EveryTick && now.Add(-j.CatchUp).Before(passUpTo):
			passUpTo = later(from, now.Add(-j.CatchUp))
			plan.Tick = j.Times.Next(passUpTo)
		default:
			plan.Tick = newest
		}
		reason := j.reason(r, j.Times.Next(from))
		if r.Spec == j.Times.Text {
			missUpTo(r, j.Times, from, passUpTo, reason)
		} else {
			j.missOlder(r, passUpTo, reason)
			r.Older.Due = later(r.Older.Due, newest.UTC())
			j.passNewerSpec(r, settled, later(passUpTo, plan.Tick.Add(-instant)), now)
		}
	}
	if isUnfinished(r.Run) && (!j.FromCrontab || r.Run.Tick.Equal(now)) {
		plan.Tick = r.Run.Tick
	}
	return plan
}

// reason says why ticks were missed, from this one on.
func (j *Job) reason(r *jobrecord.Record, first time.Time) string {
	switch run := r.Run; {
	case run.Tick.Equal(first):
		return run.Error
	case run.Started.Add(run.Duration).After(first):
		return "an earlier run had not ended"
	case !j.FromCrontab && !first.After(j.Added): // a replica with a run under way would have reported it
		return "no replica was running"
	case locker.Outcome(run.Outcome) == locker.OutcomeRunning:
		return "an earlier run had not ended"
	case j.FromCrontab:
		return "no host ran it"
	}
	return cmp.Or(j.trouble, "a newer tick fell due first")
}

// missUpTo settles as missed the ticks after from, and not after upTo.
func missUpTo(r *jobrecord.Record, times timetable.Spec, from, upTo time.Time, reason string) {
	if last, found := times.Newest(from, upTo); found {
		miss(r, times.Count(from, last), last, reason)
		r.Settled = later(r.Settled, last.UTC())
	}
}

func miss(r *jobrecord.Record, count int64, last time.Time, reason string) {
	r.Missed.Count += count
	if !last.Before(r.Missed.Tick) {
		r.Missed.Tick, r.Missed.Reason = last.UTC(), shorten(reason)
	}
}
