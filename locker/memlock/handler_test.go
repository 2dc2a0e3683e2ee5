package memlock_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/locker/memlock"
	"github.com/joblock/joblock/middleware"
)

// docs/testing.md points to these tests as examples.

func open(t *testing.T, store locker.Store) *locker.Locker {
	locks, err := locker.Open(t.Context(), store)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, locks.Close()) })
	return locks
}

// rebuildIndex takes an hour, unless it is told to stop.
func rebuildIndex(ctx context.Context) error {
	select {
	case <-time.After(time.Hour):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func TestRebuildGivesUpOnABusyKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memlock.New()
		rebuild := middleware.Singleton(open(t, store), "rebuild", rebuildIndex, locker.WaitAtMost(time.Minute))

		rival, err := open(t, store).Lock(t.Context(), "rebuild")
		require.NoError(t, err)
		require.ErrorIs(t, rebuild(t.Context()), locker.ErrBusy)

		require.NoError(t, rival.Unlock())
		require.NoError(t, rebuild(t.Context()))
	})
}

func TestRebuildStopsWhenItsLeaseIsLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		locks := open(t, memlock.New())
		rebuild := middleware.Singleton(locks, "rebuild", rebuildIndex)

		done := make(chan error, 1)
		go func() { done <- rebuild(t.Context()) }()
		synctest.Wait() // the job holds the key

		revoked := time.Now()
		require.NoError(t, locks.Revoke(t.Context(), "rebuild"))
		require.ErrorIs(t, <-done, locker.ErrLost)
		require.Less(t, time.Since(revoked), locks.TTL()/5, "the job must stop within its notice")
	})
}
