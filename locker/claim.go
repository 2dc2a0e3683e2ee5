package locker

import (
	"context"
	"errors"
	"slices"
	"time"
)

// A claim is this process's record of one place in a key's line, from before
// it is asked for until it is confirmed to be gone. Close waits for it, and so
// for the goroutine that looks after it.
type claim struct {
	Claim
	queue    *queue
	deadline time.Time     // when a holder must be told, unless renewed first
	ttl      time.Duration // of the latest Term
	admitted int64         // the fence under which the store has let it in
	wake     chan struct{} // for a contender
	failures int           // a contender's tries that have failed running
	retired  bool          // no longer wanted
	left     chan struct{} // closed once forgotten; made on demand

	won    bool // it has been granted to a caller
	wonAt  time.Time
	lease  *Lease // the current one
	handed int64  // hand-overs so far
}

// newClaim needs mu.
func (l *Locker) newClaim(q *queue, limit int) *claim {
	l.lastID++
	l.users++
	q.claims++
	c := &claim{Claim: Claim{ID: l.lastID, Key: q.key, Limit: limit}, queue: q}
	l.claims[c.ID] = c
	return c
}

// try asks the store where c stands, and records it. Close interrupts it.
func (l *Locker) try(ctx context.Context, c *claim) (Answer, error) {
	var call context.Context
	if ctx.Done() == nil {
		call = l.tries.Context()
	} else {
		var cancel context.CancelFunc
		call, cancel = context.WithTimeout(ctx, l.timeout)
		defer cancel()
		defer context.AfterFunc(l.life, cancel)()
	}
	answer, err := l.session.Try(call, Claim{ID: c.ID, Key: c.Key, Limit: c.Limit, Queue: c.Queue})
	if err == nil {
		err = l.record(c, answer)
	}
	if err != nil {
		if ctx.Err() == nil && !l.isClosing() {
			l.storeFailed(ctx, c.Key, err)
		}
		return Answer{}, err
	}
	return answer, nil
}

func (l *Locker) record(c *claim, answer Answer) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if c.Fence != answer.Fence {
		c.Fence, c.deadline = answer.Fence, time.Time{}
	}
	c.extend(answer.Term)
	if answer.Standing == Held {
		c.admitted = answer.Fence
		if !l.usable(c) {
			return errLateGrant
		}
	}
	return nil
}

// extend needs mu. A holder is promised a fifth of the lease time as notice;
// the quarter leaves the rest for a timer that fires late.
func (c *claim) extend(t Term) {
	// A store that now grants a shorter lease time takes back the longer one.
	if deadline := t.Until.Add(-t.TTL / 4); deadline.After(c.deadline) || t.TTL < c.ttl {
		c.deadline = deadline
	}
	c.ttl = t.TTL
}

// usable reports whether a lease on c would last until its first renewal. It needs mu.
func (l *Locker) usable(c *claim) bool {
	return time.Until(c.deadline) > l.TTL()/4
}

// retire stops renewing c. It needs mu, and leave or forget must follow.
func (l *Locker) retire(c *claim) {
	c.retired = true
	delete(l.claims, c.ID)
	c.queue.leaving = append(c.queue.leaving, c)
}

// departure needs mu, and c not yet forgotten.
func (c *claim) departure() <-chan struct{} {
	if c.left == nil {
		c.left = make(chan struct{})
	}
	return c.left
}

// forget needs mu.
func (l *Locker) forget(c *claim) {
	q := c.queue
	i := slices.Index(q.leaving, c)
	q.leaving = slices.Delete(q.leaving, i, i+1)
	q.claims--
	if c.left != nil {
		close(c.left)
	}
	l.settle(q)
	l.dropUser()
}

// release tries once to take c out of the store's line.
func (l *Locker) release(c *claim) error {
	ctx := l.releases.Context()
	err := l.session.Release(ctx, Claim{ID: c.ID, Key: c.Key, Limit: c.Limit, Queue: c.Queue})
	if err != nil {
		l.storeFailed(ctx, c.Key, err)
	}
	return err
}

// leave releases a retired claim and forgets it. It stops trying after a lease
// time, when the claim has run out anyway, and sooner during Close.
func (l *Locker) leave(c *claim, failures int) (err error) {
	for began := time.Now(); ; failures++ {
		if failures > 0 {
			time.Sleep(l.backoff(failures))
		}
		err = l.release(c)
		patience := l.TTL()
		if l.isClosing() {
			patience = l.timeout
		}
		if err == nil || errors.Is(err, ErrRefused) || time.Since(began) >= patience {
			break
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.forget(c)
	return err
}

// leavePromptly is leave for a caller that must not be kept long. The first
// try, nearly always the only one, costs no goroutine.
func (l *Locker) leavePromptly(c *claim) error {
	err := l.release(c)
	if err == nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.forget(c)
		return nil
	}
	done := make(chan error, 1)
	go func() { done <- l.leave(c, 1) }()
	select {
	case err = <-done:
	case <-time.After(l.timeout):
	}
	return err
}

// leaveInBackground is leave for a caller whose result must be in before ctx's deadline.
func (l *Locker) leaveInBackground(ctx context.Context, c *claim, wait time.Duration) {
	if deadline, ok := ctx.Deadline(); ok {
		wait = min(wait, time.Until(deadline)/2)
	}
	left := make(chan struct{})
	go func() {
		defer close(left)
		_ = l.leave(c, 0) // reported as a store error
	}()
	sleep(wait, left)
}
