package locker

import (
	"context"
	"fmt"
	"time"
)

// A key passes from one local holder to the next without a round trip for at
// most this many grants and this long. Then other processes get their turn.
// The low bits of a fence count the hand-overs, so that it still rises.
const (
	handOverBits = 8
	maxHandOvers = 1<<handOverBits - 1
	handOverTime = 20 * time.Millisecond
)

// A Lease is the right to a key. It renews itself until it is unlocked or ends.
// Its methods are safe for concurrent use.
type Lease struct {
	locker  *Locker
	claim   *claim
	request *request
	fence   int64
	since   time.Time

	// Guarded by the Locker's mu.
	ctx    context.Context // made on demand
	cancel context.CancelCauseFunc
	cause  error       // why it ended before Unlock
	freed  bool        // the key has been given up
	timer  *time.Timer // HoldAtMost until it has ended, then the time left to unlock
}

// Key returns the key that the lease is on.
func (l *Lease) Key() string { return l.claim.Key }

// Fence returns a number that, for an exclusive lease, is larger than that of
// every earlier one on the key. A resource that remembers the largest that it
// has seen can refuse a holder that was frozen past its lease.
func (l *Lease) Fence() int64 { return l.fence }

// Exclusive reports whether the lease was taken without a [Limit] above 1.
func (l *Lease) Exclusive() bool { return l.claim.Limit == 1 }

// StoreKind names the kind of store that granted the lease. Fences of
// different kinds do not compare.
func (l *Lease) StoreKind() string { return l.locker.kind }

// Context returns a context that is cancelled when the lease is unlocked or
// ends. [context.Cause] then says why: an [ErrLost], [ErrClosed], or
// [context.Canceled] after Unlock.
func (l *Lease) Context() context.Context {
	l.locker.mu.Lock()
	defer l.locker.mu.Unlock()
	if l.ctx == nil {
		l.ctx, l.cancel = context.WithCancelCause(withLease(context.WithoutCancel(l.request.ctx), l))
		if l.cause != nil || l.freed {
			l.cancel(l.cause)
		}
	}
	return l.ctx
}

// Err returns nil while the lease is live, and afterwards an [ErrLost] that
// wraps the cause. It reads the clock, so it is right even in a process that
// has just thawed and whose timers have yet to fire.
func (l *Lease) Err() error {
	l.locker.checkDeadline(l.claim)
	l.locker.mu.Lock()
	defer l.locker.mu.Unlock()
	if l.cause == nil && l.freed {
		return keyError(l.Key(), fmt.Errorf("%w: already unlocked", ErrLost))
	}
	return l.lostError()
}

// Unlock frees the key, and only if this lease still has it. It is bounded in
// time and safe to call twice. It returns an [ErrLost] if the lease had already
// ended. If it returns the store's error, the Locker goes on trying, and the
// key is free within the lease time in any case.
func (l *Lease) Unlock() error {
	ended, err := l.unlock()
	if ended != nil {
		return l.Err()
	}
	return err
}

// unlock returns why the lease had ended, if it had, and the store's error.
func (l *Lease) unlock() (ended, err error) {
	locker, c := l.locker, l.claim
	locker.mu.Lock()
	if l.freed {
		defer locker.mu.Unlock()
		return l.cause, nil
	}
	overdue := locker.endIfOverdue(c)
	ended = l.cause
	l.freed = true
	l.stop(nil)
	handedOver := ended == nil && locker.handOver(c)
	if !handedOver {
		c.lease = nil
		locker.retire(c)
		locker.vacate(c)
	}
	locker.mu.Unlock()

	if overdue {
		l.reportLoss()
	}
	locker.observeFor(l.request, Event{Kind: EventRelease, Key: c.Key, Fence: l.fence, Duration: time.Since(l.since)})
	if handedOver {
		return nil, nil
	}
	if l.request.QuickUnlock && l.request.ctx.Err() == nil {
		locker.leaveInBackground(l.request.ctx, c, l.request.UnlockWait)
		return ended, nil
	}
	if err := locker.leavePromptly(c); err != nil {
		return ended, storeError("unlock", c.Key, err)
	}
	return ended, nil
}

// grant makes the first lease on a claim that the store has let in. It needs mu.
func (l *Locker) grant(c *claim, r *request) *Lease {
	c.won, c.Held, c.wonAt = true, true, time.Now()
	c.queue.holders++
	l.watchDeadline(c)
	return l.newLease(c, r, c.wonAt)
}

// handOver gives c to the first waiter, if it may. It needs mu.
func (l *Locker) handOver(c *claim) bool {
	q, now := c.queue, time.Now()
	r := q.first()
	if r == nil || r.Limit != 1 || c.Limit != 1 || q.holders != 1 ||
		c.handed == maxHandOvers || now.Sub(c.wonAt) > handOverTime {
		return false
	}
	c.handed++
	q.serve(r, l.newLease(c, r, now), nil)
	l.settle(q) // the next may have a larger limit
	return true
}

// newLease needs mu.
func (l *Locker) newLease(c *claim, r *request, now time.Time) *Lease {
	lease := &Lease{locker: l, claim: c, request: r, fence: c.Fence<<handOverBits | c.handed, since: now}
	if r.Hold > 0 {
		lease.timer = time.AfterFunc(r.Hold, func() {
			l.mu.Lock()
			ended := lease.end(ErrHeldTooLong)
			l.mu.Unlock()
			if ended {
				lease.reportLoss()
			}
		})
	}
	c.lease = lease
	return lease
}

// vacate stops counting c as a holder of its key. It needs mu.
func (l *Locker) vacate(c *claim) {
	if c.Held {
		c.Held = false
		c.queue.holders--
		l.settle(c.queue)
	}
}
