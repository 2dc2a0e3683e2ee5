package locker

import (
	"container/list"
	"context"
	"errors"
	"slices"
	"time"
)

// A queue is all that this process has on one key. Its waiters stand in
// memory, in order. Its contenders stand for them in the store's line, one for
// each place that could be theirs: so, one for an exclusive key. A grant goes
// to the first waiter, whichever waiter its claim was made for.
type queue struct {
	key        string
	waiters    list.List // of *request
	contenders []*claim  // oldest first
	holders    int       // leases that the store still keeps
	leaving    []*claim  // not yet confirmed to be out of the store's line
	claims     int       // in any state
	lastErr    error     // of the contenders' latest try
}

// queueFor needs mu. The caller must see to it that an empty queue is settled.
func (l *Locker) queueFor(key string) *queue {
	q := l.queues[key]
	if q == nil {
		q = &queue{key: key}
		l.queues[key] = q
	}
	return q
}

func (q *queue) first() *request {
	if e := q.waiters.Front(); e != nil {
		return e.Value.(*request)
	}
	return nil
}

// departures needs mu.
func (q *queue) departures() []<-chan struct{} {
	var left []<-chan struct{}
	for _, c := range q.leaving {
		left = append(left, c.departure())
	}
	return left
}

// settle, called under mu after any change to q, starts or withdraws
// contenders to match the waiters, and drops a queue that has nothing left.
func (l *Locker) settle(q *queue) {
	limit, wanted := 0, 0
	if first := q.first(); first != nil {
		limit = first.limit
	}
	for e := q.waiters.Front(); e != nil && wanted+q.holders < limit && e.Value.(*request).limit == limit; e = e.Next() {
		wanted++
	}
	for n := len(q.contenders); n > 0 && (n > wanted || q.contenders[0].Limit != limit); n-- {
		c := q.contenders[n-1]
		q.contenders = q.contenders[:n-1]
		l.retire(c)
		signal(c.wake)
	}
	for len(q.contenders) < wanted {
		c := l.newClaim(q, limit)
		c.Queue, c.wake = true, make(chan struct{}, 1)
		q.contenders = append(q.contenders, c)
		go l.contend(c)
	}
	if q.claims == 0 && q.waiters.Len() == 0 {
		delete(l.queues, q.key)
	}
}

// serve needs mu.
func (q *queue) serve(r *request, lease *Lease, err error) {
	q.waiters.Remove(r.place)
	r.place, r.lease, r.err = nil, lease, err
	close(r.ready)
}

// failWaiters needs mu.
func (l *Locker) failWaiters(q *queue, err error) {
	for r := q.first(); r != nil; r = q.first() {
		q.serve(r, nil, err)
	}
	l.settle(q)
}

// contend tries, waits and tries again, until c has gone to a waiter or is
// withdrawn. No caller's cancellation interrupts a try, so that the claim's
// fate in the store is known before it is released.
func (l *Locker) contend(c *claim) {
	q := c.queue
	for failures := 0; ; {
		answer, err := l.try(context.Background(), c)
		if err == nil {
			failures = 0
		} else {
			failures++
			answer.RetryAfter = l.backoff(failures)
		}

		l.mu.Lock()
		q.lastErr = err
		if errors.Is(err, ErrRefused) {
			l.failWaiters(q, storeError("lock", q.key, err))
		}
		if !c.retired && !l.entered(c) {
			l.mu.Unlock()
			c.park(answer.RetryAfter)
			l.mu.Lock()
			l.entered(c)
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

// park waits for a wake-up, or for d unless that is zero.
func (c *claim) park(d time.Duration) {
	if d == 0 {
		<-c.wake
		return
	}
	sleep(d, c.wake)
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
