package ticks

import (
	"context"
	"time"

	"github.com/joblock/joblock/internal/jobrecord"
	"github.com/joblock/joblock/locker"
)

// takeInMark is for a run that has marked its tick and left the record as it was.
func takeInMark(r *jobrecord.Record, mark time.Time) {
	switch {
	case mark.After(r.Run.Tick):
		r.Run = jobrecord.Run{Tick: mark.UTC(), Outcome: string(locker.OutcomeUnknown)}
		if r.Older.Spec != "" { // the run may have been of either spec
			r.Older.Settled = later(r.Older.Settled, mark.UTC())
		}
	case mark.Equal(r.Run.Tick) && isUnfinished(r.Run):
		r.Run.Outcome = string(locker.OutcomeUnknown)
	}
	r.Settled = later(r.Settled, mark.UTC())
}

// unrecordedBefore counts the ticks that the mark has passed while nobody kept the record.
// The first release stores only its latest tick, so nothing says whether it ran these.
func (j *Job) unrecordedBefore(r *jobrecord.Record, mark time.Time) (count int64) {
	if r.Since.IsZero() || !mark.After(r.Run.Tick) {
		return 0
	}
	if isUnfinished(r.Run) && r.Run.Tick.After(j.foundRun) {
		count++
	}
	from := later(later(r.Settled, r.Since), j.foundRun)
	if mark.After(from) {
		count += j.parse(r.Spec).Count(from, mark.Add(-instant))
	}
	return count
}

// reportUnrecorded does not call the ticks missed: most have been run, and an operator
// who ran them again would do harm.
func (j *Job) reportUnrecorded(ctx context.Context, count int64, mark time.Time) {
	if count > 0 {
		j.Locks.Logger().WarnContext(ctx, "joblock: ticks were left to a replica that keeps no record, so only its own log says whether they ran",
			"job", j.Key, "ticks", count, "before", mark.In(j.Times.Location))
	}
}
