package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/joblock/joblock/internal/jobrecord"
	"github.com/joblock/joblock/internal/ticks"
	"github.com/joblock/joblock/internal/timetable"
	"github.com/joblock/joblock/internal/timing"
	"github.com/joblock/joblock/locker"
)

const (
	// maxEarly is under a minute, so that no crontab line falls on a period's edge.
	maxEarly     = 30 * time.Second
	askAgainSoon = 250 * time.Millisecond
)

// A period is the time from one tick of --every or --cron to the next.
type period struct {
	spec      timetable.Spec
	tick, end time.Time
}

// periodAt returns the period to which a run at now belongs. Schedulers start jobs
// right on the edges, where a clock that is a little behind would see the period
// before. So a run that is slightly early belongs to the coming period.
func periodAt(now time.Time, spec timetable.Spec) *period {
	tick, _ := spec.Newest(time.Unix(0, 0), now)
	next := spec.Next(now)
	if next.Sub(now) <= min(next.Sub(tick)/5, maxEarly) {
		tick, next = next, spec.Next(next)
	}
	return &period{spec: spec, tick: tick, end: next}
}

// errRunElsewhere means that the period ended while its run was still going on.
var errRunElsewhere = errors.New("the period is being run")

// once calls body under the job's key, unless the period has been run. A key may have
// several specs. The first has its mark under the key itself, and the others beside it.
func (j *job) once(ctx context.Context, c *connection, body func(context.Context) error) error {
	periodic := &ticks.Job{
		Locks: c.Locker, Key: j.key, Times: j.period.spec, Added: j.period.tick.Add(-time.Nanosecond), FromCrontab: true,
		Target: func(context.Context) (jobrecord.Target, error) {
			return jobrecord.Target{Name: strings.TrimPrefix(j.period.spec.Text, "@")}, nil
		},
	}
	for {
		plan, err := periodic.Plan(ctx, j.period.tick)
		ran := false
		if err == nil && !plan.Tick.IsZero() {
			periodic.Locking = j.lockOptions()
			ran, err = periodic.Run(ctx, plan, func(ctx context.Context, _ time.Time) error {
				if periodic.Key == j.key {
					return body(ctx)
				}
				return j.doUnlessBusy(ctx, c, body)
			})
		}
		switch {
		case errors.Is(err, locker.ErrBusy) && !time.Now().Before(j.period.end) && j.isRunElsewhere(ctx, c, periodic.Key):
			return errRunElsewhere
		case err == nil, ran, errors.Is(err, locker.ErrBusy), errors.Is(err, locker.ErrRefused), errors.Is(err, locker.ErrTickAhead):
			return err
		case !time.Now().Before(j.waitUntil), !timing.Sleep(ctx, askAgainSoon): // the store is away
			return err
		}
	}
}

// doUnlessBusy leaves the tick to another host if the key cannot be had.
func (j *job) doUnlessBusy(ctx context.Context, c *connection, body func(context.Context) error) error {
	started := false
	err := c.Do(ctx, j.key, func(ctx context.Context) error {
		started = true
		return body(ctx)
	}, j.lockOptions()...)
	if !started {
		return fmt.Errorf("%w: %w", locker.ErrNotRun, err)
	}
	return err
}

func (j *job) isRunElsewhere(ctx context.Context, c *connection, key string) bool {
	r, err := c.JobRecords().Load(ctx, key)
	return err == nil && r.Run.Tick.Equal(j.period.tick) && locker.Outcome(r.Run.Outcome) == locker.OutcomeRunning
}
