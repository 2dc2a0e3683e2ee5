package lockertest

import (
	"context"
	"errors"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/locker"
)

// requireCancelledYetHeld waits for lease to end with cause, and then asks rival for the key.
func (r *fixture) requireCancelledYetHeld(lease *locker.Lease, cause error, rival *locker.Locker) {
	r.Helper()
	receive(r, lease.Context().Done(), "the holder to be cancelled")
	require.ErrorIs(r, context.Cause(lease.Context()), cause)
	r.requireBusy(rival)
}

func closeCancelsThenFrees(r *fixture) {
	a, b := r.open(), r.open()
	lease := r.lock(a)
	elsewhere := r.granted(b.Lock(r.ctx, r.key+"/elsewhere"))
	waiter := r.start(func() error { return a.Do(r.ctx, elsewhere.Key(), nothing) })
	r.listUntil(b, "the waiter", func(infos []locker.Info) bool { return len(infos) == 2 && infos[1].Waiting == 1 })

	closed := r.start(a.Close)
	assert.ErrorIs(r, <-waiter, locker.ErrClosed)
	r.requireCancelledYetHeld(lease, locker.ErrClosed, b)
	assert.ErrorIs(r, lease.Unlock(), locker.ErrLost)
	require.NoError(r, <-closed)

	r.requireFree(b)
	require.NoError(r, elsewhere.Unlock())
	require.NoError(r, b.Do(r.ctx, elsewhere.Key(), nothing, locker.WaitAtMost(0)), "the closed waiter is still in line")
	assert.ErrorIs(r, a.Do(r.ctx, r.key, nothing), locker.ErrClosed)
}

func holdAtMostFreesAHungJobsKey(r *fixture) {
	const hold = 50 * time.Millisecond
	a, b := r.open(locker.WithTTL(shortTTL)), r.open()
	began := time.Now()
	hung := r.lock(a, locker.HoldAtMost(hold))
	next := r.lock(b)
	assert.GreaterOrEqual(r, time.Since(began), hold+a.TTL(), "the holder has a lease time in which to stop")
	assert.ErrorIs(r, context.Cause(hung.Context()), locker.ErrHeldTooLong)

	assert.ErrorIs(r, hung.Unlock(), locker.ErrLost)
	r.requireBusy(a)
	require.NoError(r, next.Unlock())
}

func revokeCancelsBeforeItFrees(r *fixture) {
	a, b, operator := r.open(), r.open(), r.open()
	require.NoError(r, operator.Revoke(r.ctx, r.key), "a free key")
	first, second := r.lock(a, locker.Limit(2)), r.lock(b, locker.Limit(2))
	bystander := r.granted(a.Lock(r.ctx, r.key+"/bystander"))
	waiter := r.open()
	waited := r.startDo(waiter, func(ctx context.Context) error {
		infos, err := waiter.List(ctx, r.key)
		for _, info := range infos {
			assert.False(r, info.Revoked && info.Fence >= leaseOf(ctx).Fence(), "the waiter was revoked")
		}
		return err
	})
	r.awaitWaiting(operator, 1)

	require.NoError(r, operator.Revoke(r.ctx, r.key))
	r.requireCancelledYetHeld(first, locker.ErrRevoked, operator)
	r.requireCancelledYetHeld(second, locker.ErrRevoked, operator)
	r.listUntil(operator, "both holders to be flagged", func(infos []locker.Info) bool {
		return len(infos) == 3 && infos[0].Revoked && infos[1].Revoked && !infos[2].Revoked
	})
	assert.ErrorIs(r, first.Unlock(), locker.ErrRevoked)
	assert.ErrorIs(r, second.Unlock(), locker.ErrRevoked)
	require.NoError(r, <-waited)
	require.NoError(r, bystander.Unlock())
}

func leadStandsAgainAfterALoss(r *fixture) {
	type term struct {
		leader int
		lease  *locker.Lease
	}
	resigned := errors.New("resigned")
	terms, resign := make(chan term, 8), make(chan struct{})
	lockers := r.openMany(2)
	lead := func(i int) <-chan error {
		return r.start(func() error {
			return lockers[i].Lead(r.ctx, r.key, func(ctx context.Context) error {
				terms <- term{i, leaseOf(ctx)}
				select {
				case <-ctx.Done():
					return ctx.Err()
				case <-resign:
					return resigned
				}
			})
		})
	}
	led := lead(0)
	first := receive(r, terms, "a leader")
	followed := lead(1)
	r.awaitWaiting(lockers[1], 1)

	require.NoError(r, lockers[0].Revoke(r.ctx, r.key))
	second := receive(r, terms, "a second leader")
	assert.Equal(r, 1, second.leader)
	assert.ErrorIs(r, first.lease.Err(), locker.ErrRevoked)

	close(resign)
	assert.ErrorIs(r, <-followed, resigned)
	assert.ErrorIs(r, <-led, resigned)
	assert.Greater(r, receive(r, terms, "the first leader's return").lease.Fence(), second.lease.Fence())
}
