package ticks

import (
	"cmp"
	"time"

	"github.com/joblock/joblock/internal/jobrecord"
	"github.com/joblock/joblock/internal/timetable"
)

// While an edit of a spec is being deployed, the record has the spec of the replica that
// started last. Replicas with the older spec go on running their ticks too.

// longestDeploy is how long a replica with an older spec leaves the record to the newer one.
const longestDeploy = 24 * time.Hour

const differentSpecs = "replicas had different specs"

// timesOf returns the record's spec, which during a deploy may be another replica's.
func (j *Job) timesOf(r jobrecord.Record) timetable.Spec {
	if r.Spec != j.Times.Text {
		if times, err := timetable.Parse(r.Spec, time.UTC); err == nil {
			return times
		}
	}
	return j.Times
}

// introduce notes since when the job has had its spec.
func (j *Job) introduce(r *jobrecord.Record, mark time.Time) {
	added := later(j.Added, j.settled).UTC()
	r.Target = cmp.Or(j.target, r.Target)
	switch {
	case r.Since.IsZero() && !mark.IsZero() && isTickOf(j.Times, mark): // an earlier release has run it with this spec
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
		r.Older = jobrecord.Older{Spec: r.Spec, Settled: r.Settled}
		if ranLast { // this spec may have been in use all along, after a deploy that was undone
			j.missOwn(r, from, j.Added, differentSpecs)
		}
		r.Since = added
	}
	r.Spec, r.Type = j.Times.Text, j.Type
}

// missOvertaken is for a replica with the older spec. It reports those of its
// ticks that were still to be run when a later tick of the newer spec was settled.
func (j *Job) missOvertaken(r *jobrecord.Record) {
	if r.Spec == j.Times.Text {
		return
	}
	if r.Older.Spec == j.Times.Text {
		j.missOwn(r, later(r.Older.Settled, j.Added), r.Settled, differentSpecs)
	}
	r.Older = jobrecord.Older{Spec: j.Times.Text, Settled: r.Settled}
}

// missOwn is missUpTo for a replica whose spec is not the record's. It leaves out the
// tick that was run last, and those that the record's spec has too, which are counted there.
func (j *Job) missOwn(r *jobrecord.Record, from, upTo time.Time, reason string) {
	recorded := j.timesOf(*r)
	for tick := j.Times.Next(from); !tick.After(upTo); tick = j.Times.Next(tick) {
		isShared := tick.After(r.Since) && isTickOf(recorded, tick)
		if !isShared && !tick.Equal(r.Run.Tick) {
			miss(r, 1, tick, reason)
			r.Settled = later(r.Settled, tick.UTC())
		}
	}
}

// passNewerSpec is for a replica with the older spec. It reports the newer one's ticks
// after settled and up to a time, and takes the record back if no replica seems to have it.
func (j *Job) passNewerSpec(r *jobrecord.Record, settled, upTo, now time.Time) {
	missedBefore := r.Missed.Count
	missUpTo(r, j.timesOf(*r), later(settled, r.Since), upTo, differentSpecs)
	r.Older.Settled = r.Settled

	wasBusy := isUnfinished(r.Run) || r.Run.Started.Add(r.Run.Duration).After(r.Settled)
	isUnattended := r.Missed.Count > missedBefore && !wasBusy
	if isUnattended || now.Sub(r.Since) > longestDeploy {
		r.Older.Spec = r.Spec
		r.Spec, r.Since = j.Times.Text, later(r.Since, settled)
	}
}
