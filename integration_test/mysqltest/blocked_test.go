package mysqltest

import (
	"database/sql"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/locker"
)

// lockRow has an open transaction lock just the key's first row that matches.
func (s *fixture) lockRow(key, where string) *sql.Tx {
	rows := s.table(s.adminDB, "SELECT claim FROM joblock WHERE lock_key = ? AND "+where+" ORDER BY fence", key)
	return s.begin("SELECT 1 FROM joblock WHERE lock_key = ? AND claim = ? FOR UPDATE", key, rows[0]["claim"])
}

func TestLockedRowCostsOnlyItsOwnLease(t *testing.T) {
	s := newFixture(t)
	l := s.open()
	before, stuck, after := s.lock(l, "a"), s.lock(l, "m"), s.lock(l, "z")
	tx := s.lockRow("m", "claim <> ''")

	assert.ErrorContains(t, s.awaitLoss(stuck), "not renewed in time")
	assert.ErrorIs(t, stuck.Unlock(), locker.ErrLost)
	s.awaitRenewal("a")
	assert.NoError(t, before.Unlock())
	assert.NoError(t, after.Unlock())

	require.NoError(t, tx.Rollback())
	back := time.Now()
	assert.Greater(t, s.lock(l, "m").Fence(), stuck.Fence())
	s.recovered(back)
}

func TestHolderIsRenewedWhileOtherRowsOfItsKeyAreLocked(t *testing.T) {
	s := newFixture(t)
	session := s.session(s.gorm())
	claims := []locker.Claim{{ID: 1, Key: "key", Limit: 1}, {ID: 2, Key: "key", Limit: 1, Queue: true}}
	for i := range claims {
		answer, err := session.Try(s.ctx, claims[i])
		require.NoError(t, err)
		claims[i].Fence, claims[i].Held = answer.Fence, answer.Standing == locker.Held
	}
	s.lockRow("key", "claim = ''")
	s.lockRow("key", "claim LIKE '%.2'")
	renewal, err := session.Renew(s.ctx, claims)
	require.NoError(t, err)
	assert.Equal(t, []locker.ClaimID{2}, renewal.Missed)
	assert.Empty(t, renewal.Lost)
}

func TestLockedKeyIsBrokenNotBusyAndOthersGoOn(t *testing.T) {
	s := newFixture(t)
	l := s.open(locker.WithTTL(longTTL))
	require.NoError(t, s.lock(l, "m").Unlock())
	tx := s.lockRow("m", "claim = ''")

	assert.ErrorContains(t, s.requireBroken(l, "m"), "open transaction")
	entered := s.wait(l, "m")
	s.requireWorks(l, s.open(locker.WithTTL(longTTL)), "other")
	require.NoError(t, tx.Rollback())
	back := time.Now()
	entered()
	s.recovered(back)
}

// Each attempt to delete the locked row stalls all calls for a second.
func TestWaiterBehindALockedDeadRowDoesNotKeepStallingOthers(t *testing.T) {
	s := newFixture(t)
	var stalls, looks atomic.Int64
	session := s.session(s.tapped(func(st *statement) {
		if st.is(leaving) {
			stalls.Add(1)
		}
		if st.is("SELECT lock_key,claim FROM `joblock` FORCE INDEX (PRIMARY) WHERE lock_key IN") {
			looks.Add(1)
		}
	}))
	s.exec("INSERT INTO joblock VALUES ('key', '', 5, 0, '', UTC_TIMESTAMP(), '2999-01-01', 0), ('key', 'DEAD.1', 5, 1, 'dead', UTC_TIMESTAMP(), '2999-01-01', 0)")
	answer, err := session.Try(s.ctx, locker.Claim{ID: 1, Key: "key", Limit: 1, Queue: true})
	require.NoError(t, err)
	require.Equal(t, locker.Waiting, answer.Standing)
	s.exec("UPDATE joblock SET expires = UTC_TIMESTAMP(6) + INTERVAL 2 SECOND WHERE claim = 'DEAD.1'")
	tx := s.begin("SELECT 1 FROM joblock WHERE lock_key = 'key' AND claim = 'DEAD.1' FOR UPDATE")

	s.until("the key has been looked at several times", func() bool { return looks.Load() > 12 || stalls.Load() > 2 })
	assert.EqualValues(t, 1, stalls.Load())
	require.NoError(t, tx.Rollback())
	s.awaitInLine(1)
}

// A transaction that locks a range also locks the gaps at its ends, and no
// statement can see that beforehand.
func TestLockedRangeHoldsUpNewKeysBesideItButNoLease(t *testing.T) {
	s := newFixture(t)
	l := s.open(locker.WithTTL(longTTL))
	before, after := s.lock(l, "a"), s.lock(l, "z")
	require.NoError(t, s.lock(l, "m").Unlock())
	tx := s.begin("SELECT 1 FROM joblock WHERE lock_key = 'm' FOR UPDATE")

	assert.ErrorContains(t, s.requireBroken(l, "n"), "Lock wait timeout")
	s.awaitRenewal("a")
	assert.NoError(t, s.lock(l, "zz").Unlock())
	require.NoError(t, tx.Rollback())
	s.lock(l, "n")
	assert.NoError(t, before.Unlock())
	assert.NoError(t, after.Unlock())
}
