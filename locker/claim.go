package locker

import (
	"slices"
	"time"
)

// A claimState is a stage in a claim's life. Every change of state is in this file,
// and docs/internals.md has the diagram.
type claimState int

const (
	joining   claimState = iota // not known to be in the store's line
	waiting                     // in line
	admitted                    // the store has let it in, and no caller has it yet
	leased                      // a caller has a lease on it
	lost                        // the store may have dropped it; its caller has been told, and has yet to unlock
	releasing                   // no longer wanted, and perhaps still in the store
	released
)

// A claim is this process's record of one place in a key's line. Close waits
// until it is released. The Locker's mu guards the fields that change.
type claim struct {
	locker      *Locker
	queue       *queue
	id          ClaimID
	limit       int
	staysInLine bool // while the key is busy

	state         claimState
	fence         int64         // 0 while the store is not known to have it
	admittedFence int64         // the last under which the store has let it in
	deadline      time.Time     // when a holder must be told to stop, unless renewed first
	ttl           time.Duration // of the latest Term
	done          chan struct{} // closed once it is released

	// Until it is leased.
	wake     chan struct{} // tells its goroutine to look at it again
	retry    *time.Timer   // sends on wake
	failures int           // of its tries, in a row

	// From then on.
	lease     *Lease
	heldSince time.Time
	handOvers int64
	label     string // that a renewal has been given
}

func (l *Locker) newClaimLocked(q *queue, limit int, staysInLine bool) *claim {
	l.lastID++
	c := &claim{locker: l, queue: q, id: l.lastID, limit: limit, staysInLine: staysInLine, wake: make(chan struct{}, 1), done: make(chan struct{})}
	l.claims[c.id] = c
	l.sessionUsers++
	q.claims++
	if staysInLine {
		q.pending = append(q.pending, c)
	}
	return c
}

func (c *claim) isPending() bool { return c.state <= admitted }

// forStoreLocked describes c to the Session.
func (c *claim) forStoreLocked() Claim {
	isHeld := c.state == leased && time.Now().Before(c.deadline)
	return Claim{ID: c.id, Key: c.queue.key, Limit: c.limit, Queue: c.staysInLine, Fence: c.fence, Held: isHeld, Label: c.label}
}

// takeLabelLocked adopts the lease's label, once the claim can no longer pass to another caller.
func (c *claim) takeLabelLocked() {
	if c.state == leased && c.label == "" && time.Since(c.heldSince) > handOverTime {
		c.label = c.lease.request.Label
	}
}

// moveLocked changes the state, and keeps the queue's lists in step with it.
func (c *claim) moveLocked(to claimState) {
	q := c.queue
	isThis := func(other *claim) bool { return other == c }
	switch {
	case c.isPending() && to > admitted:
		q.pending = slices.DeleteFunc(q.pending, isThis)
		c.cancelRetryLocked()
	case c.state == leased:
		q.countHolder(c.limit, -1)
	case c.state == releasing:
		q.releasing = slices.DeleteFunc(q.releasing, isThis)
	}
	c.state = to
	switch to {
	case leased:
		q.countHolder(c.limit, +1)
	case releasing:
		q.releasing = append(q.releasing, c)
	case released:
		q.claims--
	}
}

// setPlaceLocked moves a pending claim among joining, waiting and admitted. An
// admission counts only under the present fence: a claim that ran out and joined
// again has a new one, and late news of the old one must not let it in.
func (c *claim) setPlaceLocked(fence, admittedFence int64) {
	if fence != c.fence {
		c.deadline = time.Time{}
	}
	c.fence, c.admittedFence = fence, admittedFence
	switch {
	case !c.isPending():
	case fence == 0:
		c.moveLocked(joining)
	case fence == admittedFence:
		c.moveLocked(admitted)
	default:
		c.moveLocked(waiting)
	}
}

// answeredLocked takes in the result of a Try.
func (c *claim) answeredLocked(answer Answer) {
	if answer.Standing == Held {
		c.setPlaceLocked(answer.Fence, answer.Fence)
	} else {
		c.setPlaceLocked(answer.Fence, c.admittedFence)
	}
	c.extendLocked(answer.Term)
}

// admitLocked takes in a call of Admit, which may come before the answer with that fence.
func (c *claim) admitLocked(fence int64) {
	if c.isPending() && fence > c.admittedFence {
		c.setPlaceLocked(c.fence, fence)
		signal(c.wake)
	}
}

// holdLocked gives r the first lease on a claim that is ready.
func (c *claim) holdLocked(r *request) *Lease {
	c.moveLocked(leased)
	c.heldSince = time.Now()
	c.locker.watchDeadlineLocked(c)
	return c.newLeaseLocked(r, c.heldSince)
}

// loseLocked tells the holder that the store may no longer have its claim. It
// reports whether that has ended the lease, which may have ended before.
func (c *claim) loseLocked(cause error) bool {
	ended := c.lease.endLocked(cause)
	c.moveLocked(lost)
	c.locker.adjustLocked(c.queue)
	return ended
}

// abandonLocked is the one way out, from any state. The claim is no longer
// renewed, and whoever is looking after it must now release it.
func (c *claim) abandonLocked() {
	c.moveLocked(releasing)
	delete(c.locker.claims, c.id)
	signal(c.wake)
}

// markReleased ends the life of a claim that is out of the store's line.
func (c *claim) markReleased() {
	l := c.locker
	l.mu.Lock()
	defer l.mu.Unlock()
	c.moveLocked(released)
	close(c.done)
	l.adjustLocked(c.queue)
	l.dropSessionUserLocked()
}

// extendLocked moves the deadline to a quarter of the lease time before the
// Term's end. A holder is promised a fifth; the rest is for a timer that fires late.
func (c *claim) extendLocked(t Term) {
	deadline := t.Until.Add(-t.TTL / 4)
	ttlHasShrunk := t.TTL < c.ttl // the store has taken back the longer Term
	if deadline.After(c.deadline) || ttlHasShrunk {
		c.deadline = deadline
	}
	c.ttl = t.TTL
}

// isReadyLocked reports whether c is admitted, with enough time left for a lease
// on it to last until its first renewal.
func (c *claim) isReadyLocked() bool {
	return c.state == admitted && time.Until(c.deadline) > c.locker.TTL()/4
}

func (c *claim) cancelRetryLocked() {
	if c.retry != nil {
		c.retry.Stop()
	}
}
