// Package ticks sees to it that each tick of a scheduled job is either run or reported
// as missed. The key's mark says which ticks have been run, and the job's record says
// the rest. Package schedule and the command say when to look.
package ticks

import (
	"context"
	"errors"
	"time"

	"github.com/joblock/joblock/internal/jobrecord"
	"github.com/joblock/joblock/internal/timetable"
	"github.com/joblock/joblock/locker"
)

// A Job is one replica's part in a scheduled job. One goroutine at a time may use it.
type Job struct {
	Locks *locker.Locker
	Key   string // changes if another job has it; see Target
	Times timetable.Spec
	Type  string    // of an asynq entry's task
	Added time.Time // when this replica began to attend to it

	CatchUp   time.Duration
	EveryTick bool
	Locking   []locker.LockOption

	// Target, if set, tells apart jobs that ask for the same key. The first to come
	// keeps the key, and with it the mark of any earlier release.
	Target func(context.Context) (jobrecord.Target, error)
	// FromCrontab says that the job is started once for each tick, and runs no other.
	FromCrontab bool

	askedKey    string
	target      jobrecord.Target
	hasKey      bool              // it has looked for its key, and found or made a record there
	settled     time.Time         // as far as it has seen, in case the store loses the record
	foundRun    time.Time         // the latest tick that it has found marked when it came to run it
	displacedAt time.Time         // how far its record was settled when another target took that over
	trouble     string            // why it could not run its latest tick, if it knows
	fallback    *jobrecord.Record // stands in for the record while the store refuses it
}

// load goes on without the store's record if that is refused, as when its table is
// missing. The mark still keeps a tick from running twice.
func (j *Job) load(ctx context.Context, key string) (jobrecord.Record, error) {
	r, err := j.Locks.JobRecords().Load(ctx, key)
	if !errors.Is(err, locker.ErrRefused) {
		if err == nil {
			j.fallback = nil
		}
		return r, err
	}
	j.useFallback(ctx, err)
	return *j.fallback, nil
}

func (j *Job) useFallback(ctx context.Context, cause error) {
	if j.fallback == nil {
		j.fallback = &jobrecord.Record{}
		j.Locks.Logger().ErrorContext(ctx, "joblock: a scheduled job goes on without its record, so a restart may lose a tick", "job", j.Key, "error", cause)
	}
}

// update saves what change makes of r, and returns that. If another replica has written
// meanwhile, change is called again. Missed ticks are reported by whoever saves them.
func (j *Job) update(ctx context.Context, r jobrecord.Record, change func(*jobrecord.Record) error) (jobrecord.Record, error) {
	for {
		changed := r
		if err := change(&changed); err != nil || changed == r {
			return r, err
		}
		changed.Next = j.parse(changed.Spec).Next(later(changed.Settled, changed.Since)).UTC()
		changed.KeepUntil = changed.Next.Add(locker.RecordLife)
		stored, saved, err := j.save(ctx, changed)
		if err != nil {
			return r, err
		}
		if saved {
			j.report(ctx, changed.Missed.Count-r.Missed.Count, changed.Missed)
			j.settled = later(j.settled, changed.Settled)
			return stored, nil
		}
		r = stored
	}
}

func (j *Job) save(ctx context.Context, r jobrecord.Record) (stored jobrecord.Record, saved bool, err error) {
	if j.fallback == nil {
		bounded, cancel := context.WithTimeout(ctx, j.Locks.TTL()/2)
		defer cancel()
		stored, saved, err = j.Locks.JobRecords().Save(bounded, j.Key, r)
		if !errors.Is(err, locker.ErrRefused) {
			return stored, saved, err
		}
		j.useFallback(ctx, err)
	}
	*j.fallback = r
	return r, true, nil
}

func (j *Job) report(ctx context.Context, count int64, latest jobrecord.Missed) {
	if count == 0 {
		return
	}
	j.Locks.Observe(ctx, locker.Event{Kind: locker.EventMissed, Key: j.Key, Tick: latest.Tick, Missed: count, Err: errors.New(latest.Reason)})
	j.Locks.Logger().WarnContext(ctx, "joblock: a scheduled job missed ticks",
		"job", j.Key, "missed", count, "last", latest.Tick.In(j.Times.Location), "reason", latest.Reason)
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}
