package locker

import "container/list"

// A queue is all that this process has on one key. Its callers wait in memory,
// in order. Its pending claims stand for them in the store's line, one for each
// of them that could hold the key now if no other process did. A claim that the
// store admits goes to the first caller, whichever caller it was made for.
//
// The Locker's mu guards it.
type queue struct {
	key       string
	requests  list.List // of *request
	pending   []*claim  // those that stay in line; oldest first
	holders   int       // claims that are leased
	releasing []*claim
	claims    int   // in any state but released
	lastErr   error // of the pending claims' latest try
}

// queueLocked makes the queue if need be. adjustLocked drops it once it is empty.
func (l *Locker) queueLocked(key string) *queue {
	q := l.queues[key]
	if q == nil {
		q = &queue{key: key}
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

// heldHere is the key's line as far as this process's own holders make it.
func (q *queue) heldHere() Line { return Line{length: q.holders, holders: q.holders} }

// claimsWanted counts the first callers, of one limit, that this process's own
// holders leave room for.
func (q *queue) claimsWanted() (n, limit int) {
	line := q.heldHere()
	for e := q.requests.Front(); e != nil; e = e.Next() {
		r := e.Value.(*request)
		if n == 0 {
			limit = r.Limit
		}
		if r.Limit != limit || !line.Add(limit) {
			break
		}
		n++
	}
	return n, limit
}

// adjustLocked follows any change to q. It starts or abandons pending claims to
// match the callers, and drops a queue that has nothing left.
func (l *Locker) adjustLocked(q *queue) {
	wanted, limit := q.claimsWanted()
	for len(q.pending) > wanted || len(q.pending) > 0 && q.pending[0].limit != limit {
		q.pending[len(q.pending)-1].abandonLocked()
	}
	for len(q.pending) < wanted {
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
