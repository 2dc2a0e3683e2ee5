package locker

import (
	"cmp"
	"context"
	"slices"
	"time"
)

// An Outcome says how a scheduled job's latest run stands.
type Outcome string

// The outcomes. A job that has never been begun has none.
const (
	OutcomeRunning     Outcome = "running"
	OutcomeSucceeded   Outcome = "succeeded"
	OutcomeFailed      Outcome = "failed"      // the tick counts as run
	OutcomeInterrupted Outcome = "interrupted" // its replica stopped, died or lost the key
	OutcomeNotRun      Outcome = "not run"     // it returned [ErrNotRun], or an asynq option held its task back
	OutcomeUnknown     Outcome = "unknown"     // the tick was run, and its end was not recorded
	OutcomeRefused     Outcome = "refused"     // a provider's asynq entry could not be registered
)

// JobInfo describes a scheduled job, of any replica.
type JobInfo struct {
	Key  string
	Spec string
	Type string // of an asynq entry's task

	// The latest run that was begun.
	LastTick time.Time
	Outcome  Outcome
	Error    string
	Holder   string // the name from [WithHolder]
	Started  time.Time
	Duration time.Duration // zero until it has ended

	Missed       int64 // ticks that were not run, in all
	LastMissed   time.Time
	MissedReason string

	// Next is the first tick that has been neither begun nor reported as missed.
	// If it is well in the past, no replica is attending to the job.
	Next time.Time
}

// Jobs returns the scheduled jobs whose keys begin with prefix, ordered by key.
// A job is listed until [RecordLife] after its next tick.
func (l *Locker) Jobs(ctx context.Context, prefix string) ([]JobInfo, error) {
	var stored []Record
	err := l.callUntilClose(ctx, func(ctx context.Context) (err error) {
		stored, err = l.session.Records(ctx, prefix)
		return err
	})
	if err != nil {
		return nil, storeError("list the jobs of", prefix, err)
	}
	jobs := make([]JobInfo, 0, len(stored))
	for _, s := range stored {
		if r := decodeRecord(s); time.Now().Before(r.KeepUntil) {
			jobs = append(jobs, JobInfo{
				Key: s.Key, Spec: r.Spec, Type: r.Type, Next: r.Next,
				LastTick: r.Run.Tick, Outcome: Outcome(r.Run.Outcome), Error: r.Run.Error,
				Holder: r.Run.Holder, Started: r.Run.Started, Duration: r.Run.Duration,
				Missed: r.Missed.Count, LastMissed: r.Missed.Tick, MissedReason: r.Missed.Reason,
			})
		}
	}
	slices.SortFunc(jobs, func(a, b JobInfo) int { return cmp.Compare(a.Key, b.Key) })
	return jobs, l.findDeadRuns(ctx, prefix, jobs)
}

// findDeadRuns corrects the outcome of each run whose replica died before it could.
func (l *Locker) findDeadRuns(ctx context.Context, prefix string, jobs []JobInfo) error {
	if !slices.ContainsFunc(jobs, func(job JobInfo) bool { return job.Outcome == OutcomeRunning }) {
		return nil
	}
	leases, err := l.List(ctx, prefix)
	if err != nil {
		return err
	}
	held := map[string]bool{}
	for _, lease := range leases {
		held[lease.Key] = true
	}
	for i, job := range jobs {
		if job.Outcome != OutcomeRunning || held[job.Key] {
			continue
		}
		// A run that has ended since the first reading has said so before it let go of its key.
		again, err := l.JobRecords().Load(ctx, job.Key)
		if err != nil {
			return err
		}
		if again.Run.Started.Equal(job.Started) && again.Run.Outcome == string(OutcomeRunning) {
			jobs[i].Outcome = OutcomeInterrupted
		}
	}
	return nil
}
