package schedule

import (
	"container/heap"
	"context"
	"errors"
	"time"

	"github.com/joblock/joblock/locker"
)

// listTimeout bounds one listing of the store's held keys.
const listTimeout = 30 * time.Second

// recentTick is how soon after a tick the key must have been taken for a job
// that has never run to stand by. A later holder is running it by hand.
const recentTick = time.Minute

// startLocked puts a job in the heap, and deals with the tick before its start.
func (r *run) startLocked(j *job, now time.Time) {
	j.next = j.times.next(now)
	heap.Push(&r.byNextTick, j)
	if tick, ok := newest(j.times, now.Add(-j.catchUp), now); ok {
		r.offerLocked(j, dueTick{tick: tick, missed: true})
	}
	r.newJobs = append(r.newJobs, j)
	if !r.isFinding && r.ctx.Err() == nil {
		r.isFinding = true
		r.goroutines.Go(r.findRunning)
	}
}

// findRunning has new jobs stand by for the runs that other replicas are in the
// middle of. In a rolling deploy every replica that saw the tick is about to be
// stopped, and without this none would be left to take it over.
func (r *run) findRunning() {
	for jobs := r.takeNewJobs(); len(jobs) > 0; jobs = r.takeNewJobs() {
		held := r.heldKeys()
		r.mu.Lock()
		now := r.readClockLocked()
		for _, j := range jobs {
			since, ok := held[j.name]
			if !ok || r.jobs[j.name] != j {
				continue
			}
			if tick, ok := newest(j.times, now.Add(-longestGap), now); ok {
				r.offerLocked(j, dueTick{tick: tick, missed: since.Sub(tick) > recentTick})
			}
		}
		r.mu.Unlock()
	}
}

func (r *run) takeNewJobs() []*job {
	r.mu.Lock()
	defer r.mu.Unlock()
	jobs := r.newJobs
	r.newJobs, r.isFinding = nil, len(jobs) > 0
	return jobs
}

// heldKeys returns since when each key has been held, and rides out an outage.
// It finds none if the run ends first.
func (r *run) heldKeys() map[string]time.Time {
	for failures := 0; ; failures++ {
		ctx, cancel := context.WithTimeout(r.ctx, listTimeout)
		leases, err := r.locks.List(ctx, "")
		cancel()
		switch {
		case err == nil:
			held := make(map[string]time.Time, len(leases))
			for _, lease := range leases {
				held[lease.Key] = lease.Since
			}
			return held
		case errors.Is(err, locker.ErrClosed):
			r.abort(locker.ErrClosed)
		case failures == 0 && r.ctx.Err() == nil:
			r.locks.Logger().WarnContext(r.ctx, "joblock: cannot see which scheduled jobs are running; trying again", "error", err)
		}
		if !backOff(r.ctx, failures) {
			return nil
		}
	}
}
