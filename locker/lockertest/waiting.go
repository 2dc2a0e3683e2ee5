package lockertest

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/locker"
)

// A waiter that only its renewals wake takes nearly a whole period of them for
// each hand-off, since the last one has just woken it. The median is proof
// against a few slow rounds on a busy machine.
func releaseWakesAWaiterByPush(r *fixture) {
	holder, waiter := r.open(), r.open()
	delays := make([]time.Duration, 11)
	for i := range delays {
		lease := r.lock(holder)
		var entered time.Time
		done := r.startDo(waiter, func(context.Context) error { entered = time.Now(); return nil })
		r.awaitWaiting(holder, 1)
		released := time.Now()
		require.NoError(r, lease.Unlock())
		require.NoError(r, <-done)
		delays[i] = entered.Sub(released)
	}
	slices.Sort(delays)
	assert.Less(r, delays[len(delays)/2], 500*time.Millisecond, "the median of %v", delays)
}

func waitersOfOneProcessEnterInOrder(r *fixture) {
	// Nothing public shows a process's own queue, but a waiter asks for its
	// context's Done channel only once it stands there.
	queued := make(chan struct{}, 1)
	holder, l := r.open(), r.open()
	lease := r.lock(holder)
	const waiters = 8
	entered := make(chan int, waiters)
	var results []<-chan error
	for i := range waiters {
		results = append(results, r.start(func() error {
			lease, err := l.Lock(&watchedContext{Context: r.ctx, watched: queued}, r.key)
			if err != nil {
				return err
			}
			entered <- i
			return lease.Unlock()
		}))
		receive(r, queued, "the waiter to queue")
	}
	r.awaitWaiting(holder, 1)
	r.requireOrder(lease, results, entered)
}

func processesEnterInOrder(r *fixture) {
	holder := r.open()
	lease := r.lock(holder)
	const waiters = 5
	entered := make(chan int, waiters)
	var results []<-chan error
	for i, l := range r.openMany(waiters) {
		results = append(results, r.startDo(l, func(context.Context) error { entered <- i; return nil }))
		r.awaitWaiting(holder, i+1)
	}
	r.requireOrder(lease, results, entered)
}

// requireOrder unlocks lease, and requires that the waiters enter as they are numbered.
func (r *fixture) requireOrder(lease *locker.Lease, results []<-chan error, entered <-chan int) {
	r.Helper()
	require.NoError(r, lease.Unlock())
	for i, result := range results {
		require.NoError(r, <-result)
		require.Equal(r, i, <-entered, "the waiter that entered in this turn")
	}
}

// A watchedContext tells when its Done channel is first asked for.
type watchedContext struct {
	context.Context
	once    sync.Once
	watched chan<- struct{}
}

func (c *watchedContext) Done() <-chan struct{} {
	c.once.Do(func() { c.watched <- struct{}{} })
	return c.Context.Done()
}

func waiterThatGivesUpMakesWay(r *fixture) {
	holder, quitter := r.open(), r.open()
	lease := r.lock(holder)
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	quit := r.start(func() error { return quitter.Do(ctx, r.key, nothing) })
	r.awaitWaiting(holder, 1)
	next := r.startDo(r.open(), func(context.Context) error {
		assert.Error(r, lease.Err(), "the next waiter took the quitter's leaving for the holder's")
		return nil
	})
	r.awaitWaiting(holder, 2)

	cancel()
	quitAt := time.Now()
	require.ErrorIs(r, <-quit, context.Canceled)
	r.awaitWaiting(holder, 1)
	require.NoError(r, lease.Unlock())
	require.NoError(r, <-next)
	assert.Less(r, time.Since(quitAt), lateness, "the quitter's claim was left to run out")
}

func cancelledAcquiresLeaveNothingHeld(r *fixture) {
	a, b := r.open(), r.open()
	const keys, rounds = 4, 12
	r.together(keys, func(i int) error {
		key := r.key + string(rune('a'+i))
		acquire := a.Lock
		if i%2 == 0 {
			acquire = a.TryLock
		}
		// From well before a request is sent to about when its reply comes.
		for round := range rounds {
			ctx, cancel := context.WithTimeout(r.ctx, 5*time.Microsecond<<round)
			lease, err := acquire(ctx, key)
			cancel()
			if err == nil {
				err = lease.Unlock()
			}
			if err != nil && !errors.Is(err, context.DeadlineExceeded) {
				return err
			}
		}
		return b.Do(r.ctx, key, nothing, locker.WaitAtMost(lateness))
	})
	gaveUp := time.Now()
	r.awaitHolders(b, 0)
	assert.Less(r, time.Since(gaveUp), lateness, "a claim was left to run out")
}
