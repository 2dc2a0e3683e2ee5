package mysqltest

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/gormlock"
	"github.com/joblock/joblock/locker"
)

// leaveRows writes n keys, each with its own row and a claim.
func (s *fixture) leaveRows(prefix string, n int, expires string) {
	values := make([]string, n)
	for i := range values {
		values[i] = fmt.Sprintf("('%[1]s%[2]d', '', 7, 0, '', '2001-01-01', '%[3]s', 0), ('%[1]s%[2]d', 'GONE.%[2]d', 7, 1, 'gone', '2001-01-01', '%[3]s', 0)", prefix, i, expires)
	}
	s.exec("INSERT INTO joblock VALUES " + strings.Join(values, ","))
}

func (s *fixture) leaveDeadRows(prefix string, n int) { s.leaveRows(prefix, n, "2001-01-01") }

func (s *fixture) rowsOf(prefix string) int64 {
	return s.number("SELECT COUNT(*) FROM joblock WHERE lock_key LIKE ?", prefix+"%")
}

func (s *fixture) awaitSwept(prefix string) {
	s.Helper()
	s.until("the rows are swept", func() bool { return s.rowsOf(prefix) == 0 })
}

func TestSweepTakesWhatTheDeadLeaveAndNothingElse(t *testing.T) {
	s := newFixture(t)
	require.NoError(t, gormlock.Migrate(s.gorm()))
	s.leaveDeadRows("a", 700)
	s.leaveRows("live", 700, "2999-01-01")
	s.leaveDeadRows("z", 700)
	s.exec("UPDATE joblock SET expires = '2001-01-01' WHERE lock_key = 'live1' AND claim = ''") // a long job's key

	l := s.open(locker.WithTTL(longTTL))
	s.awaitSwept("a")
	s.awaitSwept("z")
	assert.EqualValues(t, 1400, s.rowsOf("live"))
	assert.Greater(t, s.lock(l, "a1").Fence()>>8, int64(1e15), "the fence starts from the clock")
}

func TestSweepPassesOverALockedRow(t *testing.T) {
	s := newFixture(t)
	require.NoError(t, gormlock.Migrate(s.gorm()))
	s.leaveDeadRows("a", 1)
	s.leaveDeadRows("z", 300)
	s.lockRow("a0", "claim <> ''")

	session := s.session(s.tapped(func(st *statement) {
		if st.is(leaving) {
			assert.NotContains(t, st.text, fmt.Sprintf(`"%x","%x"`, "a0", "GONE.0"))
		}
	}))
	s.awaitSwept("z")
	require.NoError(t, session.Close())
	assert.EqualValues(t, 2, s.rowsOf("a"), "the key's own row must outlast the locked one")
}

// A claim that finds no own row of its key takes itself for the only one.
func TestKeysOwnRowIsRenewedWithItsHolder(t *testing.T) {
	s := newFixture(t)
	lease := s.lock(s.open(locker.WithTTL(longTTL)), "key")
	s.exec("UPDATE joblock SET expires = '2001-01-01' WHERE claim = ''")
	s.until("the own row is renewed", func() bool {
		return s.number("SELECT COUNT(*) FROM joblock WHERE expires < UTC_TIMESTAMP(6)") == 0
	})
	assert.NoError(t, lease.Unlock())
}

func TestLaterHolderIsToldIfTheKeysOwnRowWasDeleted(t *testing.T) {
	s := newFixture(t)
	first := s.lock(s.open(locker.WithTTL(longTTL)), "key")
	s.exec("DELETE FROM joblock WHERE claim = ''")
	second := s.lock(s.open(locker.WithTTL(longTTL)), "key")
	s.until("the later holder is told", func() bool { return second.Err() != nil })
	assert.Greater(t, second.Fence(), first.Fence())
	assert.NoError(t, first.Unlock())
}

func TestReleaseLeavesOnlyTheKeysOwnRowAndThatExpires(t *testing.T) {
	s := newFixture(t)
	require.NoError(t, s.lock(s.open(locker.WithTTL(longTTL)), "key").Unlock())
	assert.EqualValues(t, 1, s.rowsOf("key"))
	assert.EqualValues(t, (longTTL+time.Minute)/time.Second, s.number("SELECT TIMESTAMPDIFF(SECOND, since, expires) FROM joblock WHERE lock_key = 'key'"))
}

func TestListReadsPastOnePage(t *testing.T) {
	s := newFixture(t)
	l := s.open(locker.WithTTL(longTTL))
	s.leaveRows("key", 5100, "2999-01-01")
	infos, err := l.List(s.ctx, "key")
	require.NoError(t, err)
	assert.Len(t, infos, 5100)
}

// A changed row and an unchanged one would count the same as two new ones.
func TestBuriedClaimIsNotTakenForTheOnlyOneOnANewKey(t *testing.T) {
	s := newFixture(t)
	require.NoError(t, s.lock(s.open(locker.WithTTL(longTTL)), "key").Unlock())
	session := s.session(s.tapped(func(*statement) {}))
	claim := locker.Claim{ID: 1, Key: "key", Limit: 1}
	require.NoError(t, session.Release(s.ctx, claim))
	s.exec("UPDATE joblock SET expires = '2999-01-01' WHERE claim <> ''")

	answer, _ := session.Try(s.ctx, claim)
	assert.NotEqual(t, locker.Held, answer.Standing)
}
