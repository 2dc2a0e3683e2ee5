package asynqlock

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hibiken/asynq"

	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/middleware/asynqlock/internal/broker"
)

// An attempt is one stay of a task in a slot of a Server.
type attempt struct {
	*broker.Task
	server       *Server
	hasSuccessor bool // it came from a backlog in which others wait

	ending     atomic.Bool // asynq has its result
	inCallback atomic.Bool // and is in its ErrorHandler or its last write
	parked     atomic.Bool // it has stepped aside, so asynq's word on its end must be dropped
	isBack     atomic.Bool // the task has been dequeued here again, so there is nothing left to park

	mu      sync.Mutex
	ctx     context.Context // asynq's; nil until a handler or callback has been given it
	grants  []grant         // leases that came with it, and that no middleware has taken
	parking *parking        // set if it is to step aside
}

// takeGrant returns the lease that came with the task for k, if one did.
func (a *attempt) takeGrant(k lock) (lease *locker.Lease, ok bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	i := slices.IndexFunc(a.grants, func(g grant) bool { return sameLease(g.lock, k) })
	if i < 0 {
		return nil, false
	}
	lease = a.grants[i].lease
	a.grants = slices.Delete(a.grants, i, i+1)
	return lease, true
}

func (a *attempt) unusedLocks() (locks []lock) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, g := range a.grants {
		locks = append(locks, g.lock)
	}
	return locks
}

// unlockUnused does not wait for the store. The Locker's Close does.
func (a *attempt) unlockUnused() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.grants) > 0 {
		go unlockAll(a.grants)
		a.grants = nil
	}
}

func (a *attempt) setParking(p *parking) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.parking = p
}

// cancelParking is for a middleware further out that has tried again, and now has the key.
func (a *attempt) cancelParking(got lock) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.parking != nil && slices.ContainsFunc(a.parking.locks, func(k lock) bool { return k.key == got.key && k.locker == got.locker }) {
		a.parking = nil
	}
}

func (a *attempt) getParking() *parking {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.parking
}

func (a *attempt) enterCallback() (leave func()) {
	a.ending.Store(true)
	a.inCallback.Store(true)
	return func() { a.inCallback.Store(false) }
}

// surelyHasSlot relies on asynq cancelling a task's context before it frees the slot.
func (a *attempt) surelyHasSlot() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.ctx == nil || a.ctx.Err() == nil || a.inCallback.Load()
}

// longestAddWait ends before the lease that asynq has just given the task.
const longestAddWait = 20 * time.Second

type taskID struct{ queue, id string }

// attempts has each attempt on a Server until asynq has freed its slot.
type attempts struct {
	slotsInUse func() int

	mu     sync.Mutex
	all    []*attempt
	latest map[taskID]*attempt
}

// add is called in a dequeue. It waits until asynq has quite finished with the
// task's last attempt here. asynq's heartbeat tracks tasks by ID: if it heard of
// the new attempt's start before the old one's end, it would forget the task,
// which would lose its lease and be charged a retry however it ended.
func (as *attempts) add(a *attempt) {
	began := time.Now()
	for pause := 20 * time.Microsecond; !as.tryAdd(a, time.Since(began) > longestAddWait); pause = min(2*pause, 10*time.Millisecond) {
		// Once it has parked, asynq's word on the old attempt follows, and must not be taken for the new one's.
		if last, ok := as.get(a.Queue.Name, a.ID); ok && last.parked.Load() && last.inCallback.Load() {
			last.isBack.Store(true)
			began = time.Now()
		}
		time.Sleep(pause)
	}
}

func (as *attempts) tryAdd(a *attempt, force bool) bool {
	as.mu.Lock()
	defer as.mu.Unlock()
	id := taskID{a.Queue.Name, a.ID}
	if as.latest[id] != nil || len(as.all) > 2*as.slotsInUse() {
		as.forgetFinishedLocked()
	}
	if last := as.latest[id]; last != nil && last.ending.Load() && !force {
		return false
	}
	as.all = append(as.all, a)
	as.latest[id] = a
	return true
}

// forgetFinishedLocked drops the attempts whose contexts have ended, if the count
// of slots shows that none of them still has one.
func (as *attempts) forgetFinishedLocked() {
	inUse := as.slotsInUse() - 1 // the dequeue has one
	running := slices.DeleteFunc(slices.Clone(as.all), func(a *attempt) bool { return !a.surelyHasSlot() })
	if len(running) < inUse {
		return
	}
	as.all = running
	clear(as.latest)
	for _, a := range running {
		as.latest[taskID{a.Queue.Name, a.ID}] = a
	}
}

func (as *attempts) get(queue, id string) (a *attempt, ok bool) {
	as.mu.Lock()
	defer as.mu.Unlock()
	a, ok = as.latest[taskID{queue, id}]
	return a, ok
}

// ofContext returns the attempt for which asynq made ctx.
func (as *attempts) ofContext(ctx context.Context) (a *attempt, ok bool) {
	queue, _ := asynq.GetQueueName(ctx)
	id, _ := asynq.GetTaskID(ctx)
	if a, ok = as.get(queue, id); !ok {
		return nil, false
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.ctx == nil {
		a.ctx = ctx
	}
	return a, a.ctx == ctx
}
