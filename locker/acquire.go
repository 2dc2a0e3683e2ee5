package locker

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/joblock/joblock/internal/lockopt"
)

// tidyWait is how long a caller that gives up waits for its claim to leave the
// store. With a healthy store the key is then free when the caller returns.
const tidyWait = 100 * time.Millisecond

// A request is one caller's wish for a key.
type request struct {
	key string
	lockopt.Settings

	ctx     context.Context
	stopJob context.CancelCauseFunc // for Do: cancels the job's context

	// Guarded by the Locker's mu while the request is in a queue.
	place *list.Element
	ready chan struct{} // closed once lease or err is set; nil until the caller has to wait
	lease *Lease
	err   error
}

func newRequest(key string, opts []LockOption) *request {
	r := &request{key: key, Settings: lockopt.Apply(opts)}
	if err := validateKey(key); err != nil {
		r.Invalid = err
	}
	return r
}

func (r *request) refuseSkip(method string) {
	if r.Skip {
		r.Invalid = fmt.Errorf("joblock: %s cannot skip; in place of SkipIfBusy, use WaitAtMost and test for ErrBusy", method)
	}
}

// TryLock takes key if it is free, and otherwise returns [ErrBusy]. If the
// store is away it returns the store's error. After any error nothing is held.
//
// ctx bounds the acquiring only: the lease's context keeps its values, not its
// cancellation. The caller must call [Lease.Unlock].
func (l *Locker) TryLock(ctx context.Context, key string, opts ...LockOption) (*Lease, error) {
	r := newRequest(key, opts)
	r.refuseSkip("TryLock")
	r.Bounded = true
	return l.acquire(ctx, r)
}

// Lock waits for key, in turn with other waiters. It rides out an outage until
// ctx ends, and its error then includes the store's last one. After any error
// nothing is held.
//
// ctx bounds the acquiring only: the lease's context keeps its values, not its
// cancellation. The caller must call [Lease.Unlock].
func (l *Locker) Lock(ctx context.Context, key string, opts ...LockOption) (*Lease, error) {
	r := newRequest(key, opts)
	r.refuseSkip("Lock")
	return l.acquire(ctx, r)
}

// acquire returns neither a lease nor an error if the request is to be skipped.
func (l *Locker) acquire(ctx context.Context, r *request) (*Lease, error) {
	switch {
	case l == nil:
		return nil, errors.New("joblock: the Locker is nil")
	case r.Invalid != nil:
		return nil, r.Invalid
	case l.isClosing():
		return nil, keyError(r.key, ErrClosed)
	case ctx.Err() != nil:
		return nil, gaveUp(ctx, r.key, nil)
	case l.nested(ctx, r.key):
		return nil, keyError(r.key, ErrNested)
	}
	r.ctx = ctx
	began := time.Now()
	l.observeFor(r, Event{Kind: EventWait, Key: r.key})

	var lease *Lease
	var err error
	if !r.Bounded || r.Wait > 0 {
		lease, err = l.waitInQueue(r)
	}
	if lease == nil && err == nil {
		// Only the store, or a live lease here, can say that the key is busy:
		// the time may as well have run out because the store is away.
		lease, err = l.tryOnce(r)
	}

	e := Event{Kind: EventGiveUp, Key: r.key, Duration: time.Since(began), Err: err}
	switch {
	case err == nil:
		e.Kind, e.Fence = EventGrant, lease.fence
	case (r.Skip || r.BusyIsSkip) && errors.Is(err, ErrBusy):
		e.Kind, e.Err = EventSkip, nil
	}
	l.observeFor(r, e)
	if r.Skip {
		return lease, e.Err
	}
	return lease, err
}

// waitInQueue returns neither a lease nor an error if r's time runs out.
func (l *Locker) waitInQueue(r *request) (*Lease, error) {
	l.mu.Lock()
	if l.closed {
		l.mu.Unlock()
		return nil, keyError(r.key, ErrClosed)
	}
	q := l.queueFor(r.key)
	r.place = q.waiters.PushBack(r)
	if q.claims == 0 && !r.Bounded {
		// The first try is usually the only one, and costs no goroutine.
		c := l.newContender(q, r.Limit)
		if retry := l.attempt(r.ctx, c); !c.won {
			go l.contend(c, retry)
		}
	} else {
		l.settle(q)
	}
	if r.place == nil {
		l.mu.Unlock()
		return r.lease, r.err
	}
	r.ready = make(chan struct{})
	l.mu.Unlock()

	var overdue <-chan time.Time
	if r.Bounded {
		overdue = time.After(r.Wait)
	}
	select {
	case <-r.ready:
		return r.lease, r.err
	case <-overdue:
	case <-r.ctx.Done():
	}

	l.mu.Lock()
	if r.place == nil { // served meanwhile
		l.mu.Unlock()
		return r.lease, r.err
	}
	q.waiters.Remove(r.place)
	l.settle(q)
	leaving, lastErr := q.departures(), q.lastErr
	l.mu.Unlock()
	if r.ctx.Err() == nil {
		return nil, nil
	}
	awaitAll(context.Background(), leaving, tidyWait)
	if lastErr == nil {
		lastErr = l.trouble.last()
	}
	return nil, gaveUp(r.ctx, r.key, lastErr)
}

// tryOnce asks the store on the caller's goroutine, without joining the line.
func (l *Locker) tryOnce(r *request) (*Lease, error) {
	l.mu.Lock()
	if l.closed {
		l.mu.Unlock()
		return nil, keyError(r.key, ErrClosed)
	}
	q := l.queueFor(r.key)
	if q.holders >= r.Limit {
		l.mu.Unlock()
		return nil, keyError(r.key, ErrBusy)
	}
	c := l.newClaim(q, r.Limit)
	leaving := q.departures()
	l.mu.Unlock()

	err := l.askUntilSure(r.ctx, c, leaving)

	l.mu.Lock()
	switch {
	case l.closed:
		err = keyError(r.key, ErrClosed)
	case err != nil:
	case c.Fence == 0: // a renewal has found it gone since
		err = storeError("lock", r.key, errLateGrant)
	default:
		lease := l.grant(c, r)
		l.settle(q)
		l.mu.Unlock()
		return lease, nil
	}
	l.retire(c)
	if errors.Is(err, ErrBusy) { // the claim is not in line
		l.forget(c)
		l.mu.Unlock()
		return nil, err
	}
	left := c.departure()
	l.mu.Unlock()
	go func() { _ = l.leave(c, 0) }() // reported as a store error
	sleep(tidyWait, left)
	return nil, err
}

// askUntilSure returns nil once c holds its key. leaving are this process's
// own claims on their way out of the line, which must not make it busy.
func (l *Locker) askUntilSure(ctx context.Context, c *claim, leaving []<-chan struct{}) error {
	for began := time.Now(); ; {
		answer, err := l.try(ctx, c)
		switch {
		case errors.Is(err, errLateGrant) && time.Since(began) < l.timeout:
			answer.RetryAfter = l.backoff(3)
		case err != nil && ctx.Err() != nil:
			return gaveUp(ctx, c.Key, l.trouble.last())
		case err != nil:
			return storeError("lock", c.Key, err)
		case answer.Standing == Held:
			return nil
		case answer.Standing == Paused:
			began = time.Now().Add(answer.RetryAfter)
		case len(leaving) == 0:
			return keyError(c.Key, ErrBusy)
		case awaitAll(ctx, leaving, 2*l.timeout):
			leaving = nil
		case ctx.Err() == nil:
			return storeError("lock", c.Key, errors.New("the store has not confirmed an earlier release of the key"))
		}
		select {
		case <-time.After(answer.RetryAfter):
		case <-ctx.Done():
			return gaveUp(ctx, c.Key, l.trouble.last())
		case <-l.life.Done():
			return keyError(c.Key, ErrClosed)
		}
	}
}

// awaitAll reports whether all the channels were closed in time.
func awaitAll(ctx context.Context, chans []<-chan struct{}, within time.Duration) bool {
	if len(chans) == 0 {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, within)
	defer cancel()
	for _, ch := range chans {
		select {
		case <-ch:
		case <-ctx.Done():
			return false
		}
	}
	return true
}

// gaveUp is the error of a caller whose context has ended. The context's cause
// is left out: it may be the ErrLost of an outer lease, or some other key's ErrBusy.
func gaveUp(ctx context.Context, key string, lastErr error) error {
	if lastErr != nil {
		return fmt.Errorf("joblock: lock %q: %w; the store's last error: %w", key, ctx.Err(), lastErr)
	}
	return storeError("lock", key, ctx.Err())
}
