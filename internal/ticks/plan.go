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

// longestDeploy is how long a replica with an older spec leaves the record to the newer one.
const longestDeploy = 24 * time.Hour

// instant is less than the time between any two ticks.
const instant = time.Microsecond

// A Plan is what a replica is to do about a job now.
type Plan struct {
	Tick      time.Time // to run; zero if there is none
	LookAgain bool      // after Grace

	record  jobrecord.Record
	isAhead bool // of the store's clock, so the tick is to be refused
}

// Plan reports the ticks that will never be run, and chooses the next one that is due.
func (j *Job) Plan(ctx context.Context, now time.Time) (Plan, error) {
	if now.Before(j.Added) { // the clock has been set back
		j.Added = now
	}
	plan, err := j.plan(ctx, now.UTC())
	if errors.Is(err, errOtherJob) {
		j.warnIfUnattended(ctx, plan.record, now)
		j.useOtherKey()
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
	record, err = j.update(ctx, record, func(r *jobrecord.Record) error {
		if !j.hasKey && j.target != "" && j.isOtherJobs(r, mark) {
			return errOtherJob
		}
		j.introduce(r, mark)
		takeInMark(r, mark)
		plan = j.choose(r, now)
		return nil
	})
	plan.record = record
	if err == nil {
		j.hasKey = j.target != ""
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

// warnIfUnattended is for the record of another job with this one's key. It may be this
// job's own, from before its Redis database was emptied or replaced.
func (j *Job) warnIfUnattended(ctx context.Context, other jobrecord.Record, now time.Time) {
	if !j.FromCrontab && other.Next.Before(now.Add(-Grace)) {
		j.Locks.Logger().WarnContext(ctx, "joblock: an entry starts as a new job, beside one like it for another queue or Redis database, whose tick nobody has run",
			"job", j.otherKey(), "other", j.Key, "tick", other.Next)
	}
}

func (j *Job) isOtherJobs(r *jobrecord.Record, mark time.Time) bool {
	if r.Target != "" {
		return r.Target != j.target
	}
	return j.FromCrontab && !mark.IsZero() && !j.isTick(mark)
}

func (j *Job) isTick(t time.Time) bool { return j.Times.Next(t.Add(-instant)).Equal(t) }

// timesOf returns the record's spec, which during a deploy may be another replica's.
func (j *Job) timesOf(r jobrecord.Record) timetable.Spec {
	if r.Spec != j.Times.Text {
		if times, err := timetable.Parse(r.Spec, time.UTC); err == nil {
			return times
		}
	}
	return j.Times
}

// introduce notes since when the job has had its spec. Of two specs in a rolling
// deploy, the record takes that of the replica which started later.
func (j *Job) introduce(r *jobrecord.Record, mark time.Time) {
	added := later(j.Added, j.settled).UTC()
	r.Target = cmp.Or(j.target, r.Target)
	switch {
	case r.Since.IsZero() && !mark.IsZero() && j.isTick(mark): // an earlier release has run it with this spec
		r.Since = mark.UTC()
	case r.Since.IsZero(), r.Spec == j.Times.Text && added.Before(r.Since):
		r.Since = added
	case r.Spec == j.Times.Text || !j.Added.After(r.Since):
		return
	default:
		ranLast := r.Run.Spec == j.Times.Text
		takeInMark(r, mark)
		from := later(r.Settled, r.Since)
		missUpTo(r, j.timesOf(*r), from, j.Added, "its spec was changed")
		if ranLast { // this spec may have been in use all along, after a deploy that was undone
			missUpTo(r, j.Times, from, j.Added, "replicas had different specs")
		}
		r.Since = added
	}
	r.Spec, r.Type = j.Times.Text, j.Type
}

// takeInMark is for a run that has marked its tick and left the record as it was.
func takeInMark(r *jobrecord.Record, mark time.Time) {
	switch {
	case mark.After(r.Run.Tick):
		r.Run = jobrecord.Run{Tick: mark.UTC(), Outcome: string(locker.OutcomeUnknown)}
	case mark.Equal(r.Run.Tick) && isUnfinished(r.Run):
		r.Run.Outcome = string(locker.OutcomeUnknown)
	}
	r.Settled = later(r.Settled, mark.UTC())
}

func isUnfinished(run jobrecord.Run) bool {
	outcome := locker.Outcome(run.Outcome)
	return outcome == locker.OutcomeRunning || outcome == locker.OutcomeInterrupted
}

// choose also counts in r the ticks that it passes over.
func (j *Job) choose(r *jobrecord.Record, now time.Time) (plan Plan) {
	from := later(r.Settled, r.Since)
	if r.Spec != j.Times.Text {
		from = later(r.Settled, j.Added)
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
		if r.Spec != j.Times.Text {
			j.passOtherSpec(r, later(passUpTo, plan.Tick.Add(-instant)), now)
		}
		missUpTo(r, j.Times, from, passUpTo, j.reason(r, j.Times.Next(from)))
	}
	if isUnfinished(r.Run) && (!j.FromCrontab || r.Run.Tick.Equal(now)) {
		plan.Tick = r.Run.Tick
	}
	return plan
}

// passOtherSpec is for a replica that is older than the record's spec. It reports that
// spec's ticks up to a time, and takes the record back if no replica seems to have it.
func (j *Job) passOtherSpec(r *jobrecord.Record, upTo, now time.Time) {
	settled := r.Settled
	missUpTo(r, j.timesOf(*r), later(settled, r.Since), upTo, "replicas had different specs")
	wasBusy := isUnfinished(r.Run) || r.Run.Started.Add(r.Run.Duration).After(r.Settled)
	isUnattended := r.Settled.After(settled) && !wasBusy
	if isUnattended || now.Sub(r.Since) > longestDeploy {
		r.Spec, r.Since = j.Times.Text, later(r.Since, settled)
	}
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
	r.Missed = jobrecord.Missed{Count: r.Missed.Count + count, Tick: last.UTC(), Reason: shorten(reason)}
}
