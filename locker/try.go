package locker

import (
	"context"
	"errors"
	"slices"
	"time"
)

// try asks the store where c stands, and records the answer. Close interrupts it.
func (l *Locker) try(ctx context.Context, c *claim) (Answer, error) {
	call, cancel := context.WithCancel(l.tryTimeouts.Context())
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()

	l.mu.Lock()
	c.cancelRetryLocked()
	sent := c.forStoreLocked()
	mayWaitForItself := len(c.queue.releasing) > 0
	l.mu.Unlock()
	answer, err := l.session.Try(call, sent)
	if err == nil {
		l.mu.Lock()
		c.answeredLocked(answer)
		if answer.Standing == Held && sent.Fence == 0 {
			c.queue.window += windowGrowth
		} else if answer.Standing == Waiting && !mayWaitForItself && c.limit != SharedLimit {
			c.queue.window = 1
		}
		if answer.Standing == Held && c.isPending() && !c.isReadyLocked() {
			err = errLateGrant
		}
		l.mu.Unlock()
	}
	if err != nil && ctx.Err() == nil && !l.isClosing() {
		l.storeFailed(ctx, sent.Key, err)
	}
	return answer, err
}

// pursue looks after a pending claim: it waits to be woken and tries again, until
// a caller has the claim or none wants it.
func (l *Locker) pursue(c *claim) {
	for range c.wake {
		l.mu.Lock()
		granted := l.grantIfReadyLocked(c)
		abandoned := c.state == releasing
		l.mu.Unlock()
		if abandoned {
			_ = l.releaseWithRetries(c) // reported as a store error
			return
		}
		if granted || l.tryInLine(context.Background(), c) {
			return
		}
	}
}

// tryInLine makes one try for a claim that stays in line, and reports whether a caller
// now has it. If not, the claim is woken when it is time for the next.
func (l *Locker) tryInLine(ctx context.Context, c *claim) (granted bool) {
	answer, err := l.try(ctx, c)

	l.mu.Lock()
	defer l.mu.Unlock()
	if ctx.Err() == nil {
		c.queue.lastErr = err
	}
	if errors.Is(err, ErrRefused) {
		l.failAllLocked(c.queue, storeError("lock", c.queue.key, err))
	}
	if l.grantIfReadyLocked(c) {
		return true
	}
	retryAfter := answer.RetryAfter            // zero for no try until it is woken
	if err != nil || answer.Standing == Held { // Held here has too little of its term left to be used
		c.failures++
		retryAfter = l.backoff(c.failures)
	} else {
		c.failures = 0
	}
	if retryAfter > 0 && c.isPending() {
		c.retry = time.AfterFunc(retryAfter, func() { signal(c.wake) })
	}
	return false
}

// grantIfReadyLocked gives the claim to its queue's first caller.
func (l *Locker) grantIfReadyLocked(c *claim) bool {
	if !c.isReadyLocked() {
		return false
	}
	q := c.queue
	if c.limit == SharedLimit { // or exclusive callers that keep coming would let in one sharer at a time
		q.window += windowGrowth
	}
	q.answerFirst(c.holdLocked(q.first()), nil)
	l.adjustLocked(q)
	return true
}

// admit is [SessionConfig.Admit].
func (l *Locker) admit(id ClaimID, fence int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if c := l.claims[id]; c != nil {
		c.admitLocked(fence)
	}
}

// tryOnce asks for the key on the caller's goroutine, with a claim that does not stay in line.
func (l *Locker) tryOnce(r *request) (*Lease, error) {
	c, earlier, err := l.newLoneClaim(r)
	if err != nil {
		return nil, err
	}
	err = l.tryUntilSure(r, c, earlier)

	l.mu.Lock()
	if l.isClosing() {
		err = keyError(r.key, ErrClosed)
	} else if err == nil && c.state != admitted { // a renewal has found it gone since
		err = storeError("lock", r.key, errLateGrant)
	}
	if err == nil {
		lease := c.holdLocked(r)
		l.adjustLocked(c.queue)
		l.mu.Unlock()
		return lease, nil
	}
	c.abandonLocked()
	l.mu.Unlock()

	if errors.Is(err, ErrBusy) { // the store has said that the claim is not in line
		c.markReleased()
	} else {
		l.releaseInBackground(c, cleanupWait)
	}
	return nil, err
}

// newLoneClaim also returns this process's earlier claims that are on their way out of the line.
func (l *Locker) newLoneClaim(r *request) (c *claim, earlier []*claim, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.isClosing() {
		return nil, nil, keyError(r.key, ErrClosed)
	}
	q := l.queueLocked(r.key)
	if !q.heldHere().Admits(r.Limit) {
		return nil, nil, keyError(r.key, ErrBusy)
	}
	return l.newClaimLocked(q, r.Limit, false), slices.Clone(q.releasing), nil
}

// tryUntilSure returns nil once c is admitted. It tries again only while an
// answer does not show whether somebody else has the key.
func (l *Locker) tryUntilSure(r *request, c *claim, earlier []*claim) error {
	lateGrantsUntil := time.Now().Add(l.timeout)
	for {
		answer, err := l.try(r.ctx, c)
		var delay time.Duration
		switch {
		case errors.Is(err, errLateGrant) && time.Now().Before(lateGrantsUntil):
			delay = l.backoff(3)
		case err != nil && r.ctx.Err() != nil:
			return contextError(r, l.StoreErr())
		case err != nil:
			return storeError("lock", r.key, err)
		case answer.Standing == Held:
			return nil
		case answer.Standing == Paused:
			delay = answer.RetryAfter
			lateGrantsUntil = time.Now().Add(delay + l.timeout)
		case len(earlier) == 0:
			return keyError(r.key, ErrBusy)
		case awaitReleased(r.ctx, earlier, 2*l.timeout): // they may be all that made it busy
			earlier = nil
		case r.ctx.Err() == nil:
			return storeError("lock", r.key, errors.New("the store has not confirmed an earlier release of the key"))
		}
		select {
		case <-time.After(delay):
		case <-r.ctx.Done():
			return contextError(r, l.StoreErr())
		case <-l.open.Done():
			return keyError(r.key, ErrClosed)
		}
	}
}
