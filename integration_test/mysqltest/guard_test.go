package mysqltest

import (
	"context"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/joblock/joblock/gormlock"
	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/locker/memlock"
)

func guard(db *gorm.DB, lease *locker.Lease) error {
	return db.Transaction(func(tx *gorm.DB) error { return gormlock.Guard(tx, lease) })
}

// twoLiveLeases returns two leases on key that both believe they are live, as after a
// failover that dropped the first one's row.
func (s *fixture) twoLiveLeases(key string) (older, newer *locker.Lease) {
	a := s.open(locker.WithTTL(waitTimeout))
	b := s.openStore(gormlock.New(s.gorm(), gormlock.WithTable("after_failover")), locker.WithTTL(waitTimeout))
	return s.lock(a, key), s.lock(b, key)
}

func (s *fixture) guarded(db *gorm.DB, lease *locker.Lease) *gorm.DB {
	s.Helper()
	tx := db.Begin()
	s.Cleanup(func() { tx.Rollback() })
	require.NoError(s, gormlock.Guard(tx, lease))
	return tx
}

// startGuard returns once Guard is waiting for the key's row.
func (s *fixture) startGuard(db *gorm.DB, lease *locker.Lease) <-chan error {
	done := start(func() error { return guard(db, lease) })
	s.until("Guard waits", func() bool {
		require.Empty(s, done)
		return s.running("INSERT INTO joblock_fences%") == 1
	})
	return done
}

func TestGuardRefusesAHolderThatHasBeenPassed(t *testing.T) {
	for name, open := range map[string]func(*fixture) *gorm.DB{
		"default":     (*fixture).gorm,
		"DryRun":      func(s *fixture) *gorm.DB { return s.gorm().Session(&gorm.Session{DryRun: true}) },
		"PrepareStmt": func(s *fixture) *gorm.DB { return s.gorm().Session(&gorm.Session{PrepareStmt: true}) },
		"scopes":      func(s *fixture) *gorm.DB { return s.gorm().Table("users").Where("tenant = 7").Session(&gorm.Session{}) },
		"DSN": func(s *fixture) *gorm.DB {
			return s.withDSN("clientFoundRows=true&interpolateParams=true&sql_mode=''&charset=latin1&" + s.isolation("READ-UNCOMMITTED"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newFixture(t)
			db := open(s)
			older, newer := s.twoLiveLeases("'\\\x00\xff" + strings.Repeat("k", 1020))
			assert.NoError(t, guard(db, older))
			assert.NoError(t, guard(db, older), "a lease may pass many times")
			assert.NoError(t, guard(db, newer))
			assert.ErrorIs(t, guard(db, older), locker.ErrLost)
			assert.NoError(t, older.Err(), "only the fence can have refused it")
			assert.NoError(t, guard(db, newer))
			assert.Equal(t, newer.Fence(), s.number("SELECT fence FROM joblock_fences WHERE lock_key = ?", []byte(newer.Key())))
		})
	}
}

func TestLaterHolderWaitsForAGuardedTransaction(t *testing.T) {
	s := newFixture(t)
	db := s.gorm()
	older, newer := s.twoLiveLeases("key")
	require.NoError(t, guard(db, older))
	tx := s.guarded(db, older) // this one changes nothing in the row
	done := s.startGuard(db, newer)

	assert.NoError(t, guard(db, s.lock(s.open(locker.WithTTL(longTTL)), "other key")))
	require.NoError(t, gormlock.Migrate(db))
	require.Empty(t, done)
	require.NoError(t, tx.Commit().Error)
	assert.NoError(t, <-done)
}

func TestGuardThatWaitedJudgesAfterwards(t *testing.T) {
	s := newFixture(t)
	db := s.gorm()
	older, newer := s.twoLiveLeases("key")

	tx := s.guarded(db, newer)
	done := s.startGuard(db, older)
	require.NoError(t, tx.Rollback().Error)
	assert.NoError(t, <-done, "the later holder wrote nothing")

	tx = s.guarded(db, newer)
	done = s.startGuard(db, older)
	require.NoError(t, tx.Commit().Error)
	assert.ErrorIs(t, <-done, locker.ErrLost)

	tx = s.guarded(db, newer)
	done = s.startGuard(db, newer)
	require.NoError(t, newer.Unlock())
	require.NoError(t, tx.Commit().Error)
	assert.ErrorIs(t, <-done, locker.ErrLost, "the lease ended meanwhile")
}

// MariaDB with innodb_snapshot_isolation refuses in its own words.
func TestGuardSeesPastAnOldSnapshot(t *testing.T) {
	s := newFixture(t)
	db := s.gorm()
	older, newer := s.twoLiveLeases("key")
	require.NoError(t, guard(db, older))
	assert.Error(t, db.Transaction(func(tx *gorm.DB) error {
		require.NoError(t, tx.Find(&[]gormlock.Fence{}).Error)
		require.NoError(t, guard(db, newer))
		return gormlock.Guard(tx, older)
	}))
}

func TestGuardKeepsToItsTransactionsContext(t *testing.T) {
	s := newFixture(t)
	db := s.gorm()
	older, newer := s.twoLiveLeases("key")
	s.guarded(db, older)
	ctx, cancel := context.WithCancel(s.ctx)
	done := s.startGuard(db.WithContext(ctx), newer)
	cancel()
	assert.ErrorIs(t, <-done, context.Canceled)
}

func TestGuardSaysHowToChangeTheKindOfStore(t *testing.T) {
	s := newFixture(t)
	db := s.gorm()
	const key = "it's a key"
	before, after := s.lock(s.open(locker.WithTTL(longTTL)), key), s.lock(s.openStore(memlock.New()), key)
	require.NoError(t, guard(db, before))

	err := guard(db, after)
	assert.ErrorIs(t, err, gormlock.ErrOtherStore)
	assert.NotErrorIs(t, err, locker.ErrLost)
	assert.NoError(t, guard(db, before))
	s.follow(err)
	assert.NoError(t, guard(db, after))
	assert.ErrorIs(t, guard(db, before), gormlock.ErrOtherStore)
}

func TestGuardSaysHowToCreateItsTable(t *testing.T) {
	s := newFixture(t)
	db, lease := s.gorm(), s.lock(s.openStore(memlock.New()), "key")
	err := guard(db, lease)
	assert.ErrorContains(t, err, "gormlock.Migrate")
	s.follow(err)
	assert.NoError(t, guard(db, lease))
}

func TestGuardRefusesWhatItCannotProtect(t *testing.T) {
	s := newFixture(t)
	db, l := s.gorm(), s.open(locker.WithTTL(longTTL))
	lease := s.lock(l, "key")
	assert.ErrorContains(t, gormlock.Guard(db, lease), "inside a transaction")
	assert.ErrorContains(t, gormlock.Guard(db.Session(&gorm.Session{PrepareStmt: true}), lease), "inside a transaction")
	assert.ErrorContains(t, guard(db, s.lock(l, "shared", locker.Limit(2))), "Limit")
	finished := db.Begin()
	require.NoError(t, finished.Commit().Error)
	assert.ErrorContains(t, gormlock.Guard(finished, lease), "already been committed")
	require.NoError(t, lease.Unlock())
	assert.ErrorIs(t, guard(db, lease), locker.ErrLost)
	assert.Zero(t, s.number("SELECT COUNT(*) FROM joblock_fences"))
}

func TestReplicasMayMigrateAtOnce(t *testing.T) {
	s := newFixture(t)
	db := s.gorm().Session(&gorm.Session{DryRun: true, PrepareStmt: true})
	var wg sync.WaitGroup
	for range 10 {
		wg.Go(func() { assert.NoError(t, gormlock.Migrate(db, gormlock.WithTable("locks"))) })
	}
	wg.Wait()
	assert.ElementsMatch(t, []string{"locks", "locks_marks", "locks_jobs", "joblock_fences"}, s.tables())
	assert.Zero(t, s.poolOf(db).Stats().InUse)
}

func TestMigrateWithoutTheRightSaysWhatToRun(t *testing.T) {
	s := newFixture(t)
	user := s.user()
	s.grant(user, "SELECT, INSERT, UPDATE, DELETE", "*")
	s.follow(gormlock.Migrate(s.connect(user)))
	assert.NoError(t, gormlock.Migrate(s.connect(user)))
}
