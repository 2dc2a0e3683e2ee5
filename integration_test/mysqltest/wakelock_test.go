package mysqltest

import (
	"crypto/sha256"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/locker"
)

func wakeLockOf(claim string) string {
	sum := sha256.Sum256([]byte(claim))
	return fmt.Sprintf("joblock:%x", sum[:16])
}

// wakeLocks returns an expression for how many of the present claims' wake locks are held.
func (s *fixture) wakeLocks() string {
	terms := []string{"SELECT 0 n"}
	for _, row := range s.table(s.adminDB, "SELECT claim FROM joblock WHERE max_holders > 0") {
		terms = append(terms, "SELECT IS_USED_LOCK('"+wakeLockOf(row["claim"])+"') IS NOT NULL")
	}
	return "SELECT SUM(n) FROM (" + strings.Join(terms, " UNION ALL ") + ") held"
}

func (s *fixture) awaitWakeLocks(n int64) {
	s.Helper()
	s.until(fmt.Sprintf("%d wake locks are held", n), func() bool { return s.number(s.wakeLocks()) == n })
}

func (s *fixture) awaitListeners(n int) {
	s.Helper()
	s.until(fmt.Sprintf("%d listeners wait", n), func() bool { return s.running(awaiting+"%") == n })
}

// A bare session never renews, so nothing but the wake lock can wake its waiter.
func TestWaiterReadsNothingUntilItsWakeLockIsFree(t *testing.T) {
	s := newFixture(t)
	lease := s.lock(s.open(locker.WithTTL(longTTL)), "key", locker.Shared()) // which takes no done lock
	s.awaitWakeLocks(1)
	var reads, listens atomic.Int64
	waiter := s.session(s.tapped(func(st *statement) {
		if st.is(reading) {
			reads.Add(1)
		} else if st.is(awaiting) {
			listens.Add(1)
		}
	}))
	_, err := waiter.Try(s.ctx, locker.Claim{ID: 1, Key: "key", Limit: 1, Queue: true})
	require.NoError(t, err)
	s.until("it has listened for two seconds", func() bool { return listens.Load() > 2 })
	assert.EqualValues(t, 1, reads.Load())

	require.NoError(t, lease.Unlock())
	s.until("it reads again", func() bool { return reads.Load() > 1 })
}

// forKeys calls fn for n keys at once.
func (s *fixture) forKeys(n int, fn func(id locker.ClaimID, key string) error) {
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { assert.NoError(s, fn(locker.ClaimID(i+1), strconv.Itoa(i))) })
	}
	wg.Wait()
}

func (s *fixture) joinAll(session locker.Session, n int) {
	s.forKeys(n, func(id locker.ClaimID, key string) error {
		_, err := session.Try(s.ctx, locker.Claim{ID: id, Key: key, Limit: 1, Queue: true})
		return err
	})
}

func TestWaitersBeyondTheCapsAreWokenByPolling(t *testing.T) {
	const keys = 1050
	s := newFixtureOn(t, shared)
	holder, db := s.session(s.gorm()), s.gorm()
	s.joinAll(holder, keys)
	s.awaitWakeLocks(1000)
	s.joinAll(s.session(db), keys)
	s.awaitListeners(8)
	s.awaitConnections(2 + 2 + 8)

	const clock = "SELECT TIMESTAMPDIFF(MICROSECOND, '2020-01-01', MAX(since)) FROM joblock"
	joined := s.number(clock)
	time.Sleep(100 * time.Millisecond) // since is only so exact
	s.forKeys(keys, func(id locker.ClaimID, key string) error {
		return holder.Release(s.ctx, locker.Claim{ID: id, Key: key})
	})
	s.until("each waiter's row says that it has entered", func() bool {
		return s.number("SELECT COUNT(*) FROM joblock WHERE max_holders > 0 AND TIMESTAMPDIFF(MICROSECOND, '2020-01-01', since) > ?", joined) == keys
	})
}

func TestListenersTakeAQuarterOfALimitedPool(t *testing.T) {
	s := newFixture(t)
	s.joinAll(s.session(s.gorm()), 6)
	s.awaitWakeLocks(6)
	db := s.gorm()
	s.poolOf(db).SetMaxOpenConns(8)
	s.joinAll(s.session(db), 6)
	s.awaitListeners(2)
	s.awaitConnections(2 + 2 + 2)
}

func TestNoWakeLockOutlivesItsSession(t *testing.T) {
	s := newFixture(t)
	db := s.gorm()
	holder, waiter := s.session(db), s.session(db)
	s.joinAll(holder, 3)
	s.joinAll(waiter, 3)
	s.awaitWakeLocks(6)
	s.awaitListeners(3)

	require.NoError(t, holder.Close()) // the listeners get its wake locks
	require.NoError(t, waiter.Close())
	s.awaitWakeLocks(0)
	s.awaitConnections(0)
}

func TestWakeLocksLeftOnABrokenConnectionHoldUpNothing(t *testing.T) {
	const held = 30 // waiting a second for each would outlast any call
	s := newFixture(t)
	var failures storeErrors
	tap, _ := s.delayFirst(leaving)
	l := s.openOn(s.tapped(tap), locker.WithTTL(longTTL), locker.WithObserver(&failures))
	for i := range held {
		s.lock(l, strconv.Itoa(i))
	}
	s.awaitWakeLocks(held)

	fault := time.Now()
	for range 3 {
		require.NoError(t, s.lock(l, "other").Unlock())
	}
	s.recovered(fault)
	assert.Zero(t, failures.Load())
	s.requireWorks(l, s.open(locker.WithTTL(longTTL)), "key")
}

func TestLocksWorkWhereGetLockIsNotOffered(t *testing.T) {
	s := newFixture(t)
	db := s.tapped(func(st *statement) { st.text = strings.ReplaceAll(st.text, "_LOCK(", "_NOT_OFFERED(") })
	a, b := s.openOn(db, locker.WithTTL(longTTL)), s.openOn(db, locker.WithTTL(longTTL))
	s.requireWorks(a, b, "key")
	health, err := a.Check(s.ctx)
	require.NoError(t, err)
	assert.Equal(t, []string{"GET_LOCK is not offered: waiters poll"}, health.Weaknesses)
}
