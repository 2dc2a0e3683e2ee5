package schedule

import (
	"container/heap"
	"context"
	"errors"
	"sync"
	"time"
)

// longestSleep bounds how late a step of the wall clock, or a suspension of the
// machine, is noticed: timers follow neither.
const longestSleep = time.Second

// A run is the state of one call of [Scheduler.Run].
type run struct {
	*Scheduler
	ctx        context.Context // cancelled when the run is to end
	stop       context.CancelFunc
	goroutines sync.WaitGroup // started only under mu, while ctx is live

	byNextTick jobHeap
	lastRead   time.Time
	due        []*job // that wait for a slot
	slotsInUse int
	err        error
}

func (r *run) begin() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.run != nil {
		return errors.New("joblock: schedule: Run is already in progress")
	}
	r.run = r
	now := r.readClockLocked()
	for _, j := range r.jobs {
		r.startLocked(j, now)
	}
	return nil
}

// startLocked puts a job in the heap, and has it look for ticks from before its start.
func (r *run) startLocked(j *job, now time.Time) {
	j.added, j.next, j.isDue = now, j.ticks.Times.Next(now), false
	heap.Push(&r.byNextTick, j)
	r.offerLocked(j)
}

// abort ends the run with err.
func (r *run) abort(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ctx.Err() == nil {
		r.err = err
		r.stop()
	}
}

func (r *run) end() error {
	r.mu.Lock()
	r.stop()
	r.mu.Unlock()
	r.goroutines.Wait()

	r.mu.Lock()
	defer r.mu.Unlock()
	r.run = nil
	return r.err
}

// watchClock is the one loop that watches the clock for all jobs.
func (r *run) watchClock(done <-chan struct{}) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-done:
			return
		case <-r.ctx.Done():
			return
		case <-r.added:
		case <-timer.C:
		}
		timer.Reset(r.dispatch())
	}
}

// dispatch wakes each job that is due, and returns how long to sleep.
func (r *run) dispatch() time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.byNextTick) == 0 {
		return longestSleep
	}
	now := r.readClockLocked()
	for j := r.byNextTick[0]; !j.next.After(now); j = r.byNextTick[0] {
		r.offerLocked(j)
		j.next = j.ticks.Times.Next(now)
		heap.Fix(&r.byNextTick, 0)
	}
	return min(r.byNextTick[0].next.Sub(r.now()), longestSleep)
}

// readClockLocked returns the wall clock. If that has been set back, the jobs are
// planned anew, or they would sleep until it reached its old reading; the marks
// keep ticks from running twice.
func (r *run) readClockLocked() time.Time {
	now := r.now().Round(0) // without the monotonic reading, which hides steps
	if now.Before(r.lastRead) {
		for _, j := range r.byNextTick {
			j.next = j.ticks.Times.Next(now)
		}
		heap.Init(&r.byNextTick)
	}
	r.lastRead = now
	return now
}

// A jobHeap orders jobs by next tick.
type jobHeap []*job

func (a jobHeap) Len() int           { return len(a) }
func (a jobHeap) Less(i, k int) bool { return a[i].next.Before(a[k].next) }

func (a jobHeap) Swap(i, k int) {
	a[i], a[k] = a[k], a[i]
	a[i].heapIndex, a[k].heapIndex = i, k
}

func (a *jobHeap) Push(x any) {
	j := x.(*job)
	j.heapIndex = len(*a)
	*a = append(*a, j)
}

func (a *jobHeap) Pop() any {
	last := len(*a) - 1
	j := (*a)[last]
	(*a)[last] = nil
	*a = (*a)[:last]
	return j
}
