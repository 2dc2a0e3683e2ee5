package asynqlock

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/middleware/asynqlock/internal/broker"
)

const (
	// maxWaiters bounds what a Server asks of its store. The sweep brings back
	// the heads of any further backlogs, to ask for their keys themselves.
	maxWaiters = 5000

	// firstSlotTimeout is how long a granted key is kept for a slot to come free. It
	// doubles with each turn that a task has missed, so that the task runs in
	// the end on a server that is always full.
	firstSlotTimeout = 100 * time.Millisecond
	maxDoublings     = 8

	// slowDequeueTimeout is how much longer the key is kept if a slot is free, and so
	// it is Redis that is slow. Heads that come back without their key race for it,
	// whatever the priorities of their queues.
	slowDequeueTimeout = 2 * time.Second

	// A waiter that holds some of its keys waits this many times as long for the rest.
	innerKeyTimeoutFactor = 20

	releaseTimeout = 2 * time.Second
)

var errMissedTurn = errors.New("the key was granted, and could not be used in time")

// A grant is a lease that a waiter has got for a task.
type grant struct {
	lock  lock
	lease *locker.Lease
}

func unlockAll(grants []grant) {
	for _, g := range slices.Backward(grants) {
		_ = g.lease.Unlock() // the Locker logs a store that fails
	}
}

func backlogName(locks ...lock) string {
	keys := make([]string, len(locks))
	for i, k := range locks {
		keys[i] = k.key
	}
	return broker.BacklogName(keys)
}

func turnOf(locks []lock) broker.Turn {
	turn := broker.Turn{Backlog: backlogName(locks...)}
	for _, k := range locks {
		turn.Limits += strconv.Itoa(k.Limit) + ";"
	}
	return turn
}

// A waiter stands in the store's line for a backlog, in no slot. One serves the
// backlogs of that name in all queues, so that asynq's priorities choose among them.
type waiter struct {
	broker.Turn
	locks  []lock
	cancel context.CancelFunc

	// Guarded by the mu of its waiters.
	queues      map[*broker.Queue]time.Time // each with when a task last joined its backlog
	missedTurns int                         // of the task at the head
}

// waiters has a Server's waiters, and the turns that they have been granted.
type waiters struct {
	wake        func() // ends the Server's idle sleep
	hasFreeSlot func() bool
	running     sync.WaitGroup

	mu        sync.Mutex
	stopped   bool
	byBacklog map[string]*waiter
	turns     []*turn // oldest first
}

// A waitRequest asks for a waiter on the backlog of some locks in one queue.
type waitRequest struct {
	queue       *broker.Queue
	locks       []lock
	forHead     bool // the locks are those of the backlog's head, whose lease must fit them
	missedTurns int
	afterTurn   bool // the backlog is moving, and is served up to twice maxWaiters
}

// add sees to it that the backlog is looked after: by a waiter, or if the Server
// has stopped, by another server.
func (ws *waiters) add(r waitRequest) {
	if !ws.tryAdd(r) {
		release(r.queue, backlogName(r.locks...), false)
	}
}

func (ws *waiters) tryAdd(r waitRequest) bool {
	turn := turnOf(r.locks)
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if ws.stopped {
		return false
	}
	limit := maxWaiters
	if r.afterTurn {
		limit *= 2
	}
	w := ws.byBacklog[turn.Backlog]
	switch {
	case w == nil && len(ws.byBacklog) >= limit:
		return true
	case w == nil:
		w = ws.startLocked(turn, r.locks, map[*broker.Queue]time.Time{})
	case r.forHead && !slices.EqualFunc(w.locks, r.locks, sameLease):
		w = ws.startLocked(turn, r.locks, ws.removeLocked(w))
	}
	w.queues[r.queue] = time.Now()
	if r.forHead {
		w.missedTurns = r.missedTurns
	}
	return true
}

func (ws *waiters) startLocked(turn broker.Turn, locks []lock, queues map[*broker.Queue]time.Time) *waiter {
	ctx, cancel := context.WithCancel(context.Background())
	w := &waiter{Turn: turn, locks: locks, cancel: cancel, queues: queues}
	ws.byBacklog[turn.Backlog] = w
	ws.running.Go(func() { ws.run(ctx, w) })
	return w
}

// removeLocked stops w, and returns the queues that it still served.
func (ws *waiters) removeLocked(w *waiter) map[*broker.Queue]time.Time {
	if ws.byBacklog[w.Backlog] == w {
		delete(ws.byBacklog, w.Backlog)
	}
	w.cancel()
	queues := w.queues
	w.queues = nil
	return queues
}

// run takes turn after turn until w is removed or cannot go on.
func (ws *waiters) run(ctx context.Context, w *waiter) {
	var err error
	for err == nil {
		var grants []grant
		if grants, err = ws.lockAll(ctx, w); err == nil {
			err = ws.awaitSlot(ctx, w, grants)
		}
	}
	ws.mu.Lock()
	queues := ws.removeLocked(w)
	ws.mu.Unlock()

	if errors.Is(err, locker.ErrClosed) { // the head would only come straight back; the sweep offers it later
		return
	}
	for queue := range queues {
		release(queue, w.Backlog, errors.Is(err, errMissedTurn))
		ws.wake()
	}
}

// release leaves the backlog to the sweep if Redis is away.
func release(queue *broker.Queue, backlog string, missedTurn bool) {
	ctx, cancel := context.WithTimeout(context.Background(), releaseTimeout)
	defer cancel()
	_ = queue.Release(ctx, backlog, missedTurn)
}

// lockAll holds nothing after an error. It does not keep outer keys from others
// for as long as an inner one may be held.
func (ws *waiters) lockAll(ctx context.Context, w *waiter) (grants []grant, err error) {
	for i, k := range w.locks {
		k = k.withoutWaitLimit()
		if i > 0 {
			k.Bounded, k.Wait = true, innerKeyTimeoutFactor*ws.slotTimeout(w)
		}
		lease, err := k.acquire(ctx)
		if errors.Is(err, locker.ErrBusy) {
			err = errMissedTurn
		}
		if err != nil {
			unlockAll(grants)
			return nil, err
		}
		grants = append(grants, grant{w.locks[i], lease})
	}
	return grants, nil
}

func (ws *waiters) slotTimeout(w *waiter) time.Duration {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	return firstSlotTimeout << min(w.missedTurns, maxDoublings)
}

func (ws *waiters) waitsFor(queue *broker.Queue, backlog string) bool {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	w := ws.byBacklog[backlog]
	return w != nil && w.servesLocked(queue)
}

func (w *waiter) servesLocked(queue *broker.Queue) bool {
	_, ok := w.queues[queue]
	return ok
}

// inLine returns the queue's backlogs whose waiters can reach their stores.
func (ws *waiters) inLine(queue *broker.Queue) (backlogs []string) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for _, w := range ws.byBacklog {
		cutOff := slices.ContainsFunc(w.locks, func(k lock) bool { return k.locker.StoreErr() != nil })
		if w.servesLocked(queue) && !cutOff {
			backlogs = append(backlogs, w.Backlog)
		}
	}
	return backlogs
}

// drop stops waiting for a backlog that had nothing for this Server when Redis
// was asked, unless a task has joined it since.
func (ws *waiters) drop(queue *broker.Queue, backlog string, asked time.Time) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	w := ws.byBacklog[backlog]
	if w == nil || !w.queues[queue].Before(asked) {
		return
	}
	delete(w.queues, queue)
	if len(w.queues) == 0 {
		ws.removeLocked(w)
	}
}

// stop ends every waiter, and waits until they have offered their backlogs to other servers.
func (ws *waiters) stop() {
	ws.mu.Lock()
	ws.stopped = true
	for _, w := range ws.byBacklog {
		w.cancel()
	}
	ws.mu.Unlock()
	ws.running.Wait()
}
