package locker

import (
	"container/list"
	"slices"
)

// windowGrowth is added to a queue's window for each claim that enters at once, or is shared.
const windowGrowth = 3

// A queue is all that this process has on one key. Its callers wait in memory,
// in order. Its pending claims stand for them in the store's line: one while the key
// is busy, so that lines stay short, and more while claims enter at once. A claim that
// the store admits goes to the first caller, whichever caller it was made for.
//
// The Locker's mu guards it.
type queue struct {
	key       string
	requests  list.List     // of *request
	pending   []*claim      // those that stay in line; oldest first
	window    int           // the most pending claims to add up to
	holders   []holderCount // of the claims that are leased
	releasing []*claim
	claims    int   // in any state but released
	lastErr   error // of the pending claims' latest try
}

type holderCount struct{ limit, n int }

// queueLocked makes the queue if need be. adjustLocked drops it once it is empty.
func (l *Locker) queueLocked(key string) *queue {
	q := l.queues[key]
	if q == nil {
		q = &queue{key: key, window: 1}
		l.queues[key] = q
	}
	return q
}

func (q *queue) first() *request {
	if e := q.requests.Front(); e != nil {
		return e.Value.(*request)
	}
	return nil
}

func (q *queue) countHolder(limit, change int) {
	i := slices.IndexFunc(q.holders, func(h holderCount) bool { return h.limit == limit })
	if i < 0 {
		q.holders = append(q.holders, holderCount{limit, change})
		return
	}
	q.holders[i].n += change
	if q.holders[i].n == 0 {
		q.holders = slices.Delete(q.holders, i, i+1)
	}
}

// heldHere is the key's line as far as this process's own holders make it.
func (q *queue) heldHere() (line Line) {
	for _, h := range q.holders {
		line.addMany(h.n, h.limit)
	}
	return line
}

// claimsWanted counts the first callers, of one limit, that this process's own
// holders leave room for. It stops at atMost.
func (q *queue) claimsWanted(atMost int) (n, limit int) {
	if q.first() == nil {
		return 0, 0
	}
	limit = q.first().Limit
	line := q.heldHere()
	for e := q.requests.Front(); e != nil && n < atMost; e = e.Next() {
		if e.Value.(*request).Limit != limit || !line.Add(limit) {
			break
		}
		n++
	}
	// Holders of another limit cannot pass the key on, so the first caller takes its place
	// in line at once. Otherwise other processes' sharers would go on entering ahead of it.
	if slices.ContainsFunc(q.holders, func(h holderCount) bool { return h.limit != limit }) {
		n = max(n, 1)
	}
	return n, limit
}

// adjustLocked follows any change to q. It starts or abandons pending claims to
// match the callers, and drops a queue that has nothing left.
func (l *Locker) adjustLocked(q *queue) {
	wanted, limit := q.claimsWanted(max(q.window, len(q.pending)))
	for len(q.pending) > wanted || len(q.pending) > 0 && q.pending[0].limit != limit {
		q.pending[len(q.pending)-1].abandonLocked()
	}
	for len(q.pending) < min(wanted, q.window) {
		c := l.newClaimLocked(q, limit, true)
		signal(c.wake)
		go l.pursue(c)
	}
	if q.claims == 0 && q.requests.Len() == 0 {
		delete(l.queues, q.key)
	}
}

// answerFirst gives the first caller its result.
func (q *queue) answerFirst(lease *Lease, err error) {
	r := q.first()
	q.requests.Remove(r.element)
	r.element, r.lease, r.err = nil, lease, err
	close(r.answered)
}

func (l *Locker) failAllLocked(q *queue, err error) {
	for q.requests.Len() > 0 {
		q.answerFirst(nil, err)
	}
	l.adjustLocked(q)
}
