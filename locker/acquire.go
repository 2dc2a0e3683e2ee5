package locker

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/joblock/joblock/internal/lockopt"
)

// cleanupWait is how long a caller that gives up waits for its claim to leave the
// store. With a healthy store the key is then free when the caller returns.
const cleanupWait = 100 * time.Millisecond

// A request is one caller's wish for a key.
type request struct {
	ctx context.Context
	key string
	lockopt.Settings
	cancelJob context.CancelCauseFunc // nil unless the Locker runs the job

	// Guarded by the Locker's mu while the request is in a queue.
	element  *list.Element // nil once it has left the queue
	answered chan struct{} // closed once lease or err is set
	lease    *Lease
	err      error
}

func newRequest(ctx context.Context, key string, opts []LockOption) *request {
	r := &request{ctx: ctx, key: key, Settings: lockopt.Apply(opts)}
	if err := validateKey(key); err != nil {
		r.Invalid = err
	}
	return r
}

func (r *request) doesNotWait() bool { return r.Bounded && r.Wait == 0 }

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
	r := newRequest(ctx, key, opts)
	r.refuseSkip("TryLock")
	r.Bounded = true
	return l.acquire(r)
}

// Lock waits for key, in turn with other waiters. It rides out an outage until
// ctx ends, and its error then includes the store's last one. After any error
// nothing is held.
//
// ctx bounds the acquiring only: the lease's context keeps its values, not its
// cancellation. The caller must call [Lease.Unlock].
func (l *Locker) Lock(ctx context.Context, key string, opts ...LockOption) (*Lease, error) {
	r := newRequest(ctx, key, opts)
	r.refuseSkip("Lock")
	return l.acquire(r)
}

// acquire checks the request, gets its lease, and tells the observer.
func (l *Locker) acquire(r *request) (*Lease, error) {
	switch {
	case l == nil:
		return nil, errors.New("joblock: the Locker is nil")
	case r.Invalid != nil:
		return nil, r.Invalid
	case l.isClosing():
		return nil, keyError(r.key, ErrClosed)
	case r.ctx.Err() != nil:
		return nil, contextError(r, nil)
	case l.isNested(r.ctx, r.key):
		return nil, keyError(r.key, ErrNested)
	}
	began := time.Now()
	l.observeFor(r, Event{Kind: EventWait, Key: r.key})

	lease, err := l.tryOrWait(r)

	outcome := Event{Kind: EventGiveUp, Key: r.key, Duration: time.Since(began), Err: err}
	if err == nil {
		outcome.Kind, outcome.Fence = EventGrant, lease.fence
	} else if (r.Skip || r.BusyIsSkip) && errors.Is(err, ErrBusy) {
		outcome.Kind, outcome.Err = EventSkip, nil
	}
	l.observeFor(r, outcome)
	return lease, err
}

func (l *Locker) tryOrWait(r *request) (*Lease, error) {
	if r.doesNotWait() {
		return l.tryOnce(r)
	}

	// Try. As a rule that is all, so the first caller on a key does it without a goroutine.
	q, ownClaim, err := l.enqueue(r)
	if err != nil {
		return nil, err
	}
	if ownClaim != nil {
		if l.tryInLine(r.ctx, ownClaim) {
			return r.lease, nil
		}
		go l.pursue(ownClaim)
	}

	// Else wait, while pursue keeps the place in the store's line.
	var timeIsUp <-chan time.Time
	if r.Bounded {
		timeIsUp = time.After(r.Wait)
	}
	select {
	case <-r.answered:
		return r.lease, r.err
	case <-timeIsUp:
	case <-r.ctx.Done():
	}
	l.mu.Lock()
	if r.element == nil { // it was answered at the same moment
		l.mu.Unlock()
		return r.lease, r.err
	}
	q.requests.Remove(r.element)
	l.adjustLocked(q)
	abandoned, lastErr := slices.Clone(q.releasing), q.lastErr
	l.mu.Unlock()
	if r.ctx.Err() != nil {
		awaitReleased(context.Background(), abandoned, cleanupWait)
		return nil, contextError(r, cmp.Or(lastErr, l.StoreErr()))
	}

	// Then try again. The time may have run out because the store is away, and
	// only the store, or a live lease here, can say that the key is busy.
	return l.tryOnce(r)
}

// enqueue puts r in its key's queue. If it returns a claim, the caller must try it.
func (l *Locker) enqueue(r *request) (q *queue, ownClaim *claim, err error) {
	r.answered = make(chan struct{})
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.isClosing() {
		return nil, nil, keyError(r.key, ErrClosed)
	}
	q = l.queueLocked(r.key)
	r.element = q.requests.PushBack(r)
	if q.claims == 0 && !r.Bounded { // a slow try could keep a caller past its bound
		return q, l.newClaimLocked(q, r.Limit, true), nil
	}
	l.adjustLocked(q)
	return q, nil, nil
}

// contextError leaves out the context's cause, which may be the ErrLost of an
// outer lease, or some other key's ErrBusy.
func contextError(r *request, lastStoreErr error) error {
	if lastStoreErr != nil {
		return fmt.Errorf("joblock: lock %q: %w; the store's last error: %w", r.key, r.ctx.Err(), lastStoreErr)
	}
	return storeError("lock", r.key, r.ctx.Err())
}
