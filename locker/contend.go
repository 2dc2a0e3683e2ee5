package locker

import (
	"context"
	"errors"
	"slices"
	"time"
)

// newContender needs mu.
func (l *Locker) newContender(q *queue, limit int) *claim {
	c := l.newClaim(q, limit)
	c.Queue, c.wake = true, make(chan struct{}, 1)
	q.contenders = append(q.contenders, c)
	return c
}

// contend waits and tries in turn, until c has gone to a waiter or is
// withdrawn. Its first wait is for retry; see park.
func (l *Locker) contend(c *claim, retry time.Duration) {
	for {
		c.park(retry)
		l.mu.Lock()
		if !l.entered(c) && !c.retired {
			retry = l.attempt(context.Background(), c)
		}
		won, withdrawn := c.won, c.retired
		l.mu.Unlock()

		switch {
		case won:
			return
		case withdrawn:
			_ = l.leave(c, 0) // reported as a store error
			return
		}
	}
}

// attempt makes one try for a contender, and returns when to make the next. It
// needs mu, and lets go of it meanwhile.
func (l *Locker) attempt(ctx context.Context, c *claim) (retry time.Duration) {
	l.mu.Unlock()
	answer, err := l.try(ctx, c)
	l.mu.Lock()

	if ctx.Err() == nil {
		c.queue.lastErr = err
	}
	if errors.Is(err, ErrRefused) {
		l.failWaiters(c.queue, storeError("lock", c.Key, err))
	}
	if l.entered(c) || err == nil && answer.Standing != Held {
		c.failures = 0
		return answer.RetryAfter
	}
	c.failures++ // a grant, too, may be too old to use by the time that mu is taken
	return l.backoff(c.failures)
}

// entered gives a contender that holds its key to the first waiter. It needs mu.
func (l *Locker) entered(c *claim) bool {
	if c.retired || c.Fence == 0 || c.admitted != c.Fence || !l.usable(c) {
		return false
	}
	q := c.queue
	i := slices.Index(q.contenders, c)
	q.contenders = slices.Delete(q.contenders, i, i+1)
	r := q.first()
	q.serve(r, l.grant(c, r), nil)
	l.settle(q)
	return true
}

// atOnce is a time to park for that is no time at all.
const atOnce = -1

// park waits for a wake-up, or for d unless that is zero.
func (c *claim) park(d time.Duration) {
	switch {
	case d == 0:
		<-c.wake
	case d > 0:
		sleep(d, c.wake)
	}
}

// admit is [SessionConfig.Admit]. The fence is kept, not a flag: a claim that
// ran out and joined again has a new one, and a late call must not let it in.
func (l *Locker) admit(id ClaimID, fence int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if c := l.claims[id]; c != nil && !c.won && fence > c.admitted {
		c.admitted = fence
		signal(c.wake)
	}
}
