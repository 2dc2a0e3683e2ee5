package locker_test

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/locker"
)

// A lateStore fails to open until it is ready.
type lateStore struct {
	locker.Store
	ready time.Time
	fault fault
}

func (s lateStore) Open(ctx context.Context, cfg locker.SessionConfig) (locker.Session, error) {
	if time.Now().Before(s.ready) {
		return nil, s.fault(ctx, func() {})
	}
	return s.Store.Open(ctx, cfg)
}

func openWaiting(ctx context.Context, store locker.Store) (*locker.Locker, error) {
	return locker.Open(ctx, store, locker.WaitForStore(), locker.WithLogger(slog.New(slog.DiscardHandler)))
}

func TestWaitForStoreOpensOnceTheStoreIsThere(t *testing.T) {
	eachInFleet(t, outages, func(f *fleet, outage fault) {
		store := lateStore{f.store, time.Now().Add(time.Minute), outage}
		_, err := locker.Open(f.ctx, store)
		require.Error(f, err)

		l, err := openWaiting(f.ctx, store)
		require.NoError(f, err)
		assert.WithinRange(f, time.Now(), store.ready, store.ready.Add(6*time.Second))
		assert.NoError(f, l.Do(f.ctx, key, nothing))
		assert.NoError(f, l.Close())
	})
}

func TestWaitForStoreEndsWithItsContextAndNamesTheCause(t *testing.T) {
	inFleet(t, func(f *fleet) {
		began := time.Now()
		_, err := openWaiting(f.within(time.Minute), lateStore{f.store, began.Add(time.Hour), lostRequest})
		assert.ErrorIs(f, err, context.DeadlineExceeded)
		assert.ErrorIs(f, err, errDown)
		assert.Equal(f, time.Minute, time.Since(began))
	})
}

func TestWaitForStoreFailsAtOnceOnARefusal(t *testing.T) {
	inFleet(t, func(f *fleet) {
		began := time.Now()
		_, err := openWaiting(f.ctx, lateStore{f.store, began.Add(time.Hour), refusal})
		assert.ErrorIs(f, err, locker.ErrRefused)
		assert.Zero(f, time.Since(began))
	})
}
