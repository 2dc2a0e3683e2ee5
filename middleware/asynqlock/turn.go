package asynqlock

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/joblock/joblock/middleware/asynqlock/internal/broker"
)

// A turn is a waiter's leases, kept until a dequeue gives them to the head of its backlog.
type turn struct {
	waiter    *waiter
	grantedAt time.Time
	taken     chan struct{}

	mu     sync.Mutex // held through a dequeue, so that the leases are there for the task that it brings
	grants []grant    // nil once taken or given up
}

// awaitSlot returns nil once a task has the leases, and otherwise unlocks them.
func (ws *waiters) awaitSlot(ctx context.Context, w *waiter, grants []grant) error {
	ws.mu.Lock() // before the time is read, or a round that began later could miss the turn in its first queue
	t := &turn{waiter: w, grantedAt: time.Now(), taken: make(chan struct{}), grants: grants}
	ws.turns = append(ws.turns, t)
	ws.mu.Unlock()
	ws.wake()

	err := t.await(ctx, ws.slotTimeout(w))
	if errors.Is(err, errMissedTurn) && ws.hasFreeSlot() {
		err = t.await(ctx, slowDequeueTimeout)
	}

	t.mu.Lock()
	unused := ws.endTurn(t)
	t.mu.Unlock()
	if unused == nil {
		return nil
	}
	unlockAll(unused)
	return err
}

// await returns nil if a task takes the turn in time.
func (t *turn) await(ctx context.Context, timeout time.Duration) error {
	select {
	case <-t.taken:
		return nil
	case <-time.After(timeout):
		return errMissedTurn
	case <-ctx.Done():
		return ctx.Err()
	}
}

// endTurn returns the turn's leases, if it still has them. The caller holds t.mu.
func (ws *waiters) endTurn(t *turn) []grant {
	grants := t.grants
	t.grants = nil
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if i := slices.Index(ws.turns, t); i >= 0 {
		ws.turns = slices.Delete(ws.turns, i, i+1)
	}
	return grants
}

// oldestTurn returns a turn for a backlog of the queue, among those granted by then.
func (ws *waiters) oldestTurn(queue *broker.Queue, grantedBy time.Time) (t *turn, ok bool) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for _, t := range ws.turns {
		if t.waiter.servesLocked(queue) && !t.grantedAt.After(grantedBy) {
			return t, true
		}
	}
	return nil, false
}

// dequeueWithTurn calls dequeue with the oldest turn for the queue, or with none.
// If that brings the head of the turn's backlog, it returns the turn's leases too.
func (ws *waiters) dequeueWithTurn(queue *broker.Queue, grantedBy time.Time, dequeue func(broker.Turn) (broker.Dequeued, error)) (broker.Dequeued, []grant, error) {
	t, ok := ws.oldestTurn(queue, grantedBy)
	if !ok {
		d, err := dequeue(broker.Turn{})
		return d, nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.grants == nil { // given up this instant
		return ws.dequeueWithTurn(queue, grantedBy, dequeue)
	}

	asked := time.Now()
	d, err := dequeue(t.waiter.Turn)
	if d.TurnIsOver {
		ws.drop(queue, t.waiter.Backlog, asked)
		d.Again = true // other turns may be waiting
	}
	if !d.Resumed {
		return d, nil, err
	}
	ws.mu.Lock()
	t.waiter.missedTurns = 0
	ws.mu.Unlock()
	defer close(t.taken)
	return d, ws.endTurn(t), nil
}
