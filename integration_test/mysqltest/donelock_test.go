package mysqltest

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/gormlock"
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

func TestListAndRevokeFindTheNextHolderBeforeTheLastRowIsDeleted(t *testing.T) {
	s := newFixture(t)
	deleting := make(chan struct{})
	slowToDelete := func() *locker.Locker {
		return s.openOn(s.tapped(onFirst(leaving, func(*statement) { <-deleting })), locker.WithTTL(longTTL))
	}
	first := s.lock(slowToDelete(), "key")
	s.awaitWakeLocks(1)
	operator := s.open()
	second := s.wait(slowToDelete(), "key")
	s.awaitWakeLocks(2)
	granted := s.wait(s.open(locker.WithHolder("next")), "key")
	s.awaitListeners(2)
	unlocked, secondUnlocked := start(first.Unlock), start(second().Unlock)
	lease := granted()

	leases, err := operator.List(s.ctx, "key")
	revokeErr := operator.Revoke(s.ctx, "key")
	close(deleting)
	require.NoError(t, errors.Join(err, revokeErr, <-unlocked, <-secondUnlocked))
	require.Len(t, leases, 1)
	assert.Equal(t, "next", leases[0].Holder)
	assert.ErrorIs(t, s.awaitLoss(lease), locker.ErrRevoked)
}

// lockFirstRow locks the row of the key's holder, in a transaction that the caller ends.
func (s *fixture) lockFirstRow() *sql.Tx {
	claim := s.table(s.adminDB, "SELECT claim FROM joblock WHERE lock_key = 'key' AND max_holders > 0 ORDER BY fence")[0]["claim"]
	tx, err := s.adminDB.Begin()
	require.NoError(s, err)
	s.Cleanup(func() { _ = tx.Rollback() })
	_, err = tx.Exec("SELECT 1 FROM joblock WHERE lock_key = 'key' AND claim = ? FOR UPDATE", claim)
	require.NoError(s, err)
	return tx
}

func TestLockedRowOfTheLastHolderHoldsUpNoRenewal(t *testing.T) {
	s := newFixture(t)
	first := s.lock(s.open(locker.WithTTL(longTTL)), "key")
	s.awaitWakeLocks(1)
	var renewals, deletes atomic.Int64
	next := s.openOn(s.tapped(func(st *statement) {
		if st.is(renewing) {
			renewals.Add(1)
		} else if st.is(leaving) {
			deletes.Add(1)
		}
	}))
	granted := s.wait(next, "key")
	s.awaitListeners(1)
	tx := s.lockFirstRow()
	unlocked := start(first.Unlock)
	lease, before := granted(), renewals.Load()
	s.until("it has been renewed twice", func() bool { return renewals.Load() >= before+2 })
	assert.Zero(t, deletes.Load())
	assert.NoError(t, errors.Join(lease.Err(), tx.Rollback()))
	t.Log("unlock:", <-unlocked) // it may have given up on the locked row
}

func TestDoneLockIsFreedThoughTheReleaseIsRepeated(t *testing.T) {
	s := newFixture(t)
	lease := s.lock(s.open(locker.WithTTL(longTTL)), "key")
	s.awaitWakeLocks(1)
	row := s.table(s.adminDB, "SELECT claim, fence FROM joblock WHERE max_holders > 0")[0]
	isFree := func() bool {
		return s.number("SELECT IS_FREE_LOCK(?)", wakeLockOf(row["claim"]+" is done with "+row["fence"])) == 1
	}
	tx := s.lockFirstRow()
	unlocked := start(lease.Unlock)
	s.until("it has taken its done lock", func() bool { return !isFree() })
	time.Sleep(1150 * time.Millisecond) // its first DELETE waits a second for the row
	require.NoError(t, tx.Rollback())
	t.Log("unlock:", <-unlocked) // it may have given up on the locked row
	s.until("it has freed its done lock", isFree)
}

func TestWaiterThatJoinsAgainIsAdmittedUnderItsNewFence(t *testing.T) {
	t.Parallel()
	for _, holderLeavesMeanwhile := range []bool{false, true} {
		t.Run(fmt.Sprint("the holder leaves meanwhile: ", holderLeavesMeanwhile), func(t *testing.T) {
			s := newFixture(t)
			var admitted, joins atomic.Int64
			first := s.lock(s.open(locker.WithTTL(longTTL)), "key")
			s.awaitWakeLocks(1)
			db := s.tapped(func(st *statement) {
				if st.is(joining) && joins.Add(1) == 2 && holderLeavesMeanwhile {
					assert.NoError(t, first.Unlock())
					time.Sleep(200 * time.Millisecond) // for its listener to hear of that
				}
			})
			waiter, err := gormlock.New(db).Open(s.ctx, locker.SessionConfig{
				ID: rand.Text()[:16], Holder: "waiter", TTL: longTTL, Timeout: waitTimeout, Logger: slog.Default(),
				Admit: func(_ locker.ClaimID, fence int64) { admitted.Store(fence) }, Recheck: func() {},
			})
			require.NoError(t, err)
			defer func() { assert.NoError(t, waiter.Close()) }()
			claim := locker.Claim{ID: 1, Key: "key", Limit: 1, Queue: true}
			_, err = waiter.Try(s.ctx, claim)
			require.NoError(t, err)
			s.awaitListeners(1)
			ahead := func() *locker.Lease { return first }
			if holderLeavesMeanwhile {
				ahead = s.wait(s.open(locker.WithTTL(longTTL)), "key")
				s.awaitListeners(2)
			}

			s.exec("UPDATE joblock SET expires = UTC_TIMESTAMP(6) - INTERVAL 1 SECOND WHERE holder = 'waiter'")
			again, err := waiter.Try(s.ctx, claim)
			require.NoError(t, errors.Join(err, ahead().Unlock()))
			s.until("it is admitted", func() bool { return admitted.Load() == again.Fence })
		})
	}
}
