package schedule

import (
	"context"
	"sync"
	"time"
)

// Jobs that fall due together take turns in a number of slots, so that memory and
// the store's load stay bounded. A job keeps its slot only until it starts to run.
const (
	slots         = 500
	longestInSlot = time.Second // for a job that waits for its key
)

// offerLocked has the job look for ticks that are due.
func (r *run) offerLocked(j *job) {
	if !j.isDue && j.cancel == nil {
		r.due = append(r.due, j)
	}
	j.isDue = true
	r.fillSlotsLocked()
}

func (r *run) fillSlotsLocked() {
	for len(r.due) > 0 && r.slotsInUse < slots && r.ctx.Err() == nil {
		j := r.due[0]
		r.due[0], r.due = nil, r.due[1:]
		if r.jobs[j.name] == j {
			r.beginWorkLocked(j)
		}
	}
}

func (r *run) beginWorkLocked(j *job) {
	ctx, cancel := context.WithCancel(r.ctx)
	j.isDue, j.cancel = false, cancel
	if !j.added.IsZero() {
		j.ticks.Added, j.added = j.added, time.Time{}
	}
	r.slotsInUse++
	leaveSlot := sync.OnceFunc(func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.slotsInUse--
		r.fillSlotsLocked()
	})
	r.goroutines.Go(func() {
		r.work(ctx, j, leaveSlot)
		cancel()
		r.mu.Lock()
		j.cancel = nil
		if j.isDue {
			r.due = append(r.due, j)
			r.fillSlotsLocked()
		}
		r.mu.Unlock()
		leaveSlot()
	})
}
