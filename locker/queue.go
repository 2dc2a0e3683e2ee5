package locker

import (
	"container/list"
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
		limit = first.Limit
	}
	for e := q.waiters.Front(); e != nil && wanted+q.holders < limit && e.Value.(*request).Limit == limit; e = e.Next() {
		wanted++
	}
	for n := len(q.contenders); n > 0 && (n > wanted || q.contenders[0].Limit != limit); n-- {
		c := q.contenders[n-1]
		q.contenders = q.contenders[:n-1]
		l.retire(c)
		signal(c.wake)
	}
	for len(q.contenders) < wanted {
		go l.contend(l.newContender(q, limit), atOnce)
	}
	if q.claims == 0 && q.waiters.Len() == 0 {
		delete(l.queues, q.key)
	}
}

// serve needs mu.
func (q *queue) serve(r *request, lease *Lease, err error) {
	q.waiters.Remove(r.place)
	r.place, r.lease, r.err = nil, lease, err
	if r.ready != nil {
		close(r.ready)
	}
}

// failWaiters needs mu.
func (l *Locker) failWaiters(q *queue, err error) {
	for r := q.first(); r != nil; r = q.first() {
		q.serve(r, nil, err)
	}
	l.settle(q)
}
