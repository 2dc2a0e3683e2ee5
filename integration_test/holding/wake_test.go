package holding

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/setups"
	"github.com/joblock/joblock/locker"
)

// pushOnly, once on, takes away a waiter's safety nets: its timer, and what a
// renewal would find out. Only the store's push can then let it in.
type pushOnly struct {
	locker.Store
	on        atomic.Bool
	onWaiting func() // called before the Locker learns that it must wait
}

type pushOnlySession struct {
	locker.Session
	*pushOnly
}

func (p *pushOnly) Open(ctx context.Context, cfg locker.SessionConfig) (locker.Session, error) {
	s, err := p.Store.Open(ctx, cfg)
	return pushOnlySession{s, p}, err
}

func (s pushOnlySession) Try(ctx context.Context, c locker.Claim) (locker.Answer, error) {
	answer, err := s.Session.Try(ctx, c)
	if answer.Standing == locker.Waiting && s.on.Load() {
		answer.RetryAfter = 0
		if s.onWaiting != nil {
			s.onWaiting()
		}
	}
	return answer, err
}

func (s pushOnlySession) Renew(ctx context.Context, claims []locker.Claim) (locker.Renewal, error) {
	if s.on.Load() {
		for i := range claims {
			claims[i].Held = true // so the store sees nobody to admit
		}
	}
	return s.Session.Renew(ctx, claims)
}

func open(t *testing.T, store locker.Store, opts ...locker.Option) *locker.Locker {
	l, err := locker.Open(t.Context(), store, opts...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func TestReleaseBetweenTryAndWaitStillWakes(t *testing.T) {
	onEachStore(t, func(t *testing.T, spec setups.Spec) {
		store := &pushOnly{Store: spec.Store(t)}
		waiter, holder := open(t, store, locker.WithTTL(longTTL)), spec.Open(t, locker.WithTTL(longTTL))

		// One plain hand-off shows that the waiter is listening.
		lease := lock(t, holder, key)
		entered := queue(t, waiter)
		require.NoError(t, lease.Unlock())
		require.NoError(t, entered().lease.Unlock())

		lease = lock(t, holder, key)
		store.onWaiting = func() { assert.NoError(t, lease.Unlock()) }
		store.on.Store(true)
		lock(t, waiter, key)
		assert.Error(t, lease.Err())
	})
}
