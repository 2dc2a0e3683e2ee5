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

// parse returns a spec from the record, which during a deploy may be another replica's.
func (j *Job) parse(spec string) timetable.Spec {
	if spec != j.Times.Text {
		if times, err := timetable.Parse(spec, time.UTC); err == nil {
			return times
		}
	}
	return j.Times
}

// introduce notes since when the job has had its spec.
func (j *Job) introduce(r *jobrecord.Record, mark time.Time) {
	added := later(cmp.Or(j.displacedAt, j.Added), j.settled).UTC()
	switch {
	case r.Since.IsZero() && !mark.IsZero() && isTickOf(j.Times, mark): // an earlier release has run it with this spec
		r.Since = mark.UTC()
	case r.Since.IsZero(), r.Spec == j.Times.Text && r.Older.Spec == "" && added.Before(r.Since):
		r.Since = added
	case r.Spec == j.Times.Text || !j.Added.After(r.Since):
		return
	default:
		j.replaceSpec(r)
		r.Since = added
	}
	r.Spec, r.Type = j.Times.Text, j.Type
}

// replaceSpec reports the ticks that were due when this replica brought its spec.
func (j *Job) replaceSpec(r *jobrecord.Record) {
	from, olderUpTo := later(r.Settled, r.Since), r.Older.Due
	olderWasInUse := j.Added.Sub(r.Since) <= longestDeploy || r.Older.Due.After(later(r.Run.Tick.Add(-instant), r.Since))
	if r.Older.Spec == j.Times.Text && olderWasInUse { // a deploy is undone
		olderUpTo = j.Added
	}
	j.missOlder(r, olderUpTo, differentSpecs)
	missUpTo(r, j.parse(r.Spec), from, j.Added, "its spec was changed")
	r.Older = jobrecord.Older{Spec: r.Spec, Settled: later(r.Settled, j.Added.UTC())}
}

// missOvertaken reports the older spec's ticks that were still to be run when a later
// tick was settled. They count up to the last that a replica with that spec has come to.
func (j *Job) missOvertaken(r *jobrecord.Record) {
	switch j.Times.Text {
	case r.Spec:
		j.missOlder(r, earlier(r.Older.Due, r.Settled), differentSpecs)
	case r.Older.Spec:
		j.missOlder(r, r.Settled, differentSpecs)
	default: // there are three specs
		j.missOlder(r, r.Older.Due, differentSpecs)
		r.Older = jobrecord.Older{Spec: j.Times.Text, Settled: later(r.Settled, j.Added.UTC())}
	}
}

// missOlder is missUpTo for the older spec. It leaves out the ticks that the
// record's spec has too, which are counted there.
func (j *Job) missOlder(r *jobrecord.Record, upTo time.Time, reason string) {
	if !upTo.After(r.Older.Settled) {
		return
	}
	older, newer := j.parse(r.Older.Spec), j.parse(r.Spec)
	for tick := older.Next(r.Older.Settled); !tick.After(upTo); tick = older.Next(tick) {
		if !tick.After(r.Since) || !isTickOf(newer, tick) {
			miss(r, 1, tick, reason)
			r.Settled = later(r.Settled, tick.UTC())
		}
	}
	r.Older.Settled = upTo.UTC()
}

// passNewerSpec is for a replica with the older spec. It reports the newer one's ticks
// after settled and up to a time, and takes the record back if no replica seems to have it.
func (j *Job) passNewerSpec(r *jobrecord.Record, settled, upTo, now time.Time) {
	missedBefore := r.Missed.Count
	missUpTo(r, j.parse(r.Spec), later(settled, r.Since), upTo, differentSpecs)

	wasBusy := isUnfinished(r.Run) || r.Run.Started.Add(r.Run.Duration).After(r.Settled)
	isUnattended := r.Missed.Count > missedBefore && !wasBusy
	if isUnattended || now.Sub(r.Since) > longestDeploy {
		r.Older = jobrecord.Older{Spec: r.Spec, Settled: later(r.Settled, r.Since), Due: now}
		r.Spec, r.Since = j.Times.Text, later(r.Since, settled)
	}
}
