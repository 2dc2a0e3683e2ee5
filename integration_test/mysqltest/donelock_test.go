package mysqltest

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/locker"
)

func TestNextHolderKeepsItsKeyThoughTheLastNeverDeletesItsRow(t *testing.T) {
	s := newFixture(t)
	neverDeletes := s.tapped(func(st *statement) {
		if st.is(leaving) {
			st.text = "DO SLEEP(0.5)"
		}
	})
	first := s.lock(s.openOn(neverDeletes), "key")
	s.awaitWakeLocks(1)
	next := s.open()
	granted := s.wait(next, "key")
	s.awaitListeners(1)

	unlocked := time.Now()
	require.NoError(t, first.Unlock())
	lease := granted()
	assert.Less(t, time.Since(unlocked), locker.DefaultTTL/2, "it has waited for the row to run out")
	s.until("the row is gone", func() bool { return s.number("SELECT COUNT(*) FROM joblock WHERE max_holders > 0") == 1 })
	time.Sleep(2 * locker.RenewalInterval(locker.DefaultTTL))
	require.NoError(t, lease.Err())
	s.requireBusy(s.open(), "key")
}

func TestWaiterThatGivesUpLetsNobodyIn(t *testing.T) {
	s := newFixture(t)
	s.lock(s.open(), "key")
	s.awaitWakeLocks(1)
	waiting, giveUp := context.WithCancel(s.ctx)
	quitter := s.open()
	gaveUp := start(func() error { return quitter.Do(waiting, "key", nothing) })
	s.awaitWakeLocks(2)

	var entered atomic.Bool
	last := s.open()
	lastEnded := start(func() error {
		return last.Do(s.ctx, "key", func(context.Context) error {
			entered.Store(true)
			return nil
		}, locker.WaitAtMost(3*time.Second))
	})
	s.awaitWakeLocks(3)
	giveUp()
	require.ErrorIs(t, <-gaveUp, context.Canceled)
	require.ErrorIs(t, <-lastEnded, locker.ErrBusy)
	assert.False(t, entered.Load())
}

func TestHolderWhoseConnectionIsKilledLetsNobodyIn(t *testing.T) {
	s := newFixture(t)
	lease := s.lock(s.open(), "key")
	s.awaitWakeLocks(1)
	wakeLock := wakeLockOf(s.table(s.adminDB, "SELECT claim FROM joblock WHERE max_holders > 0")[0]["claim"])
	waiter := s.open()
	ended := start(func() error { return waiter.Do(s.ctx, "key", nothing, locker.WaitAtMost(3*time.Second)) })
	s.awaitListeners(1)

	_, err := s.adminDB.Exec(fmt.Sprint("KILL ", s.number("SELECT IS_USED_LOCK(?)", wakeLock)))
	require.NoError(t, err)
	require.ErrorIs(t, <-ended, locker.ErrBusy)
	require.NoError(t, lease.Err())
}
