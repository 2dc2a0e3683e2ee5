package locker

import (
	"context"
	"errors"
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
	ctx      context.Context // made on demand
	cancel   context.CancelCauseFunc
	cause    error // why it ended before Unlock
	unlocked bool
	timer    *time.Timer // for HoldAtMost; once it has ended, for the time left to unlock
}

func (c *claim) newLeaseLocked(r *request, since time.Time) *Lease {
	lease := &Lease{locker: c.locker, claim: c, request: r, fence: c.fence<<handOverBits | c.handOvers, since: since}
	lease.limitHoldLocked(r.Hold)
	c.lease = lease
	return lease
}

// limitHoldLocked applies [HoldAtMost] from now on, in place of any earlier limit.
// It reports false if that has just run out, or the lease has ended.
func (l *Lease) limitHoldLocked(d time.Duration) bool {
	if !l.isLiveLocked() || l.timer != nil && !l.timer.Stop() {
		return false
	}
	if d > 0 {
		l.timer = time.AfterFunc(d, func() { l.end(ErrHeldTooLong) })
	}
	return true
}

// Key returns the key that the lease is on.
func (l *Lease) Key() string { return l.request.key }

// Fence returns a number that, for an exclusive lease, is larger than that of
// every earlier one on the key. A resource that remembers the largest that it
// has seen can refuse a holder that was frozen past its lease.
func (l *Lease) Fence() int64 { return l.fence }

// Exclusive reports whether the lease was taken without [Shared] or a [Limit] above 1.
func (l *Lease) Exclusive() bool { return l.claim.limit == 1 }

// Shared reports whether the lease was taken with [Shared].
func (l *Lease) Shared() bool { return l.claim.limit == SharedLimit }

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
		l.ctx, l.cancel = context.WithCancelCause(contextWithLease(context.WithoutCancel(l.request.ctx), l))
		if !l.isLiveLocked() {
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
	switch {
	case l.isLiveLocked():
		return nil
	case l.cause == nil:
		return keyError(l.Key(), fmt.Errorf("%w: already unlocked", ErrLost))
	case errors.Is(l.cause, ErrLost):
		return keyError(l.Key(), l.cause)
	}
	return keyError(l.Key(), fmt.Errorf("%w: %w", ErrLost, l.cause))
}

func (l *Lease) isLiveLocked() bool { return l.cause == nil && !l.unlocked }

// endCause returns why the lease ended before Unlock, or nil if it did not.
func (l *Lease) endCause() error {
	l.locker.checkDeadline(l.claim)
	l.locker.mu.Lock()
	defer l.locker.mu.Unlock()
	return l.cause
}

// Unlock frees the key, and only if this lease still has it. It is bounded in
// time and safe to call twice. It returns an [ErrLost] if the lease had already
// ended. If it returns the store's error, the Locker goes on trying, and the
// key is free within the lease time in any case.
func (l *Lease) Unlock() error {
	hadEnded, err := l.unlock()
	if hadEnded {
		return l.Err()
	}
	return err
}

func (l *Lease) unlock() (hadEnded bool, storeErr error) {
	locker, c := l.locker, l.claim
	locker.mu.Lock()
	if l.unlocked {
		defer locker.mu.Unlock()
		return l.cause != nil, nil
	}
	endedJustNow := c.loseIfOverdueLocked()
	hadEnded = l.cause != nil
	l.unlocked = true
	l.cancelLocked(nil)
	handedOver := !hadEnded && c.handOverLocked()
	if !handedOver {
		c.abandonLocked()
	}
	locker.adjustLocked(c.queue)
	locker.mu.Unlock()

	if endedJustNow {
		l.reportLoss()
	}
	locker.observeFor(l.request, Event{Kind: EventRelease, Key: l.Key(), Fence: l.fence, Duration: time.Since(l.since)})
	if handedOver {
		return false, nil
	}
	if wait, ok := l.request.QuickUnlockWait(l.request.ctx); ok {
		locker.releaseInBackground(c, wait)
	} else if err := locker.release(c); err != nil {
		return hadEnded, storeError("unlock", l.Key(), err)
	}
	return hadEnded, nil
}

// handOverLocked gives an exclusive claim to the next caller in this process, if it may.
func (c *claim) handOverLocked() bool {
	q, now := c.queue, time.Now()
	next := q.first()
	bothExclusive := next != nil && next.Limit == 1 && c.limit == 1
	othersTurn := c.handOvers == maxHandOvers || now.Sub(c.heldSince) > handOverTime
	if !bothExclusive || othersTurn {
		return false
	}
	c.handOvers++
	q.answerFirst(c.newLeaseLocked(next, now), nil)
	return true
}

func (l *Lease) end(cause error) {
	l.locker.mu.Lock()
	wasLive := l.endLocked(cause)
	l.locker.mu.Unlock()
	if wasLive {
		l.reportLoss()
	}
}

// endLocked is the one way in which a lease ends before Unlock. It cancels the
// holder, who then has one lease time to unlock before the key is freed for it.
// The claim is renewed meanwhile, if it can be.
func (l *Lease) endLocked(cause error) (wasLive bool) {
	if !l.isLiveLocked() {
		return false
	}
	l.cause = cause
	l.cancelLocked(cause)
	l.timer = time.AfterFunc(l.locker.TTL(), func() {
		_, _ = l.unlock() // reported as a store error
	})
	return true
}

// cancelLocked cancels the lease's contexts and its timer.
func (l *Lease) cancelLocked(cause error) {
	if l.timer != nil {
		l.timer.Stop()
	}
	if l.cancel != nil {
		l.cancel(cause)
	}
	if l.request.cancelJob != nil {
		l.request.cancelJob(cause)
	}
}

// reportLoss follows an endLocked that returned true, once mu has been let go.
func (l *Lease) reportLoss() {
	l.locker.logger.WarnContext(l.request.ctx, "joblock: a lease ended before its job did", "key", l.Key(), "cause", l.cause)
	l.locker.observeFor(l.request, Event{Kind: EventLoss, Key: l.Key(), Fence: l.fence, Err: l.cause})
}
