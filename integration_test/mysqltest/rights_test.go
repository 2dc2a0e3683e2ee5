package mysqltest

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/joblock/joblock/gormlock"
	"github.com/joblock/joblock/locker"
)

// follow runs the statements that an error says to run.
func (s *fixture) follow(err error) {
	s.Helper()
	require.ErrorContains(s, err, "run: ")
	_, advice, _ := strings.Cut(err.Error(), "run: ")
	for statement := range strings.SplitSeq(advice, "; ") {
		s.exec(statement)
	}
}

func TestMissingTablesComeWithTheStatementsToRun(t *testing.T) {
	for name, store := range map[string]func(*fixture) locker.Store{
		"WithoutMigration": func(s *fixture) locker.Store { return gormlock.New(s.gorm(), gormlock.WithoutMigration()) },
		"no right to create": func(s *fixture) locker.Store {
			user := s.user()
			s.grant(user, "SELECT, INSERT, UPDATE, DELETE", "*")
			return gormlock.New(s.connect(user))
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newFixture(t)
			store := store(s)
			_, err := s.tryOpen(store)
			assert.ErrorIs(t, err, locker.ErrRefused)
			assert.Empty(t, s.tables())
			s.follow(err)
			s.requireWorks(s.openStore(store, locker.WithTTL(longTTL)), s.open(locker.WithTTL(longTTL)), "key")
		})
	}
}

func TestDroppedTableFailsCallersAtOnceAndEndsLeases(t *testing.T) {
	s := newFixture(t)
	l := s.open()
	lease := s.lock(l, "held")
	s.exec("DROP TABLE joblock")
	_, err := l.Lock(s.ctx, "other")
	assert.ErrorIs(t, err, locker.ErrRefused)
	assert.ErrorContains(t, s.awaitLoss(lease), "doesn't exist")
	s.follow(err)
	assert.Greater(t, s.lock(l, "held").Fence(), lease.Fence())
}

func TestLeastRightsSuffice(t *testing.T) {
	s := newFixture(t)
	require.NoError(t, gormlock.Migrate(s.gorm()))
	user := s.user()
	s.grant(user, "SELECT, INSERT, UPDATE, DELETE", "joblock")
	s.grant(user, "SELECT, INSERT, UPDATE", "joblock_marks")
	db := s.connect(user)
	a, b := s.openOn(db, locker.WithTTL(longTTL)), s.openOn(db, locker.WithTTL(longTTL))
	s.requireWorks(a, b, "key")
	s.requireBatchesWork(gormlock.New(db))
	_, err := a.Check(s.ctx)
	assert.NoError(t, err)

	_, err = a.Jobs(s.ctx, "")
	assert.ErrorIs(t, err, locker.ErrRefused)
	assert.ErrorContains(t, err, "SELECT, INSERT, UPDATE and DELETE on `joblock_jobs`; to create it, run: CREATE TABLE")
	s.grant(user, "SELECT, INSERT, UPDATE, DELETE", "joblock_jobs")
	_, err = a.Jobs(s.ctx, "")
	assert.NoError(t, err)

	s.grant(user, "SELECT, INSERT, UPDATE", "joblock_fences")
	assert.NoError(t, gormlock.Migrate(db), "the tables exist")
	lease := s.lock(a, "key")
	assert.NoError(t, db.Transaction(func(tx *gorm.DB) error { return gormlock.Guard(tx, lease) }))
	require.NoError(t, b.Revoke(s.ctx, "key"))
	assert.ErrorIs(t, s.awaitLoss(lease), locker.ErrRevoked)
}

func TestMissingRightFailsAtOnceUntilItIsGranted(t *testing.T) {
	s := newFixture(t)
	s.lock(s.open(locker.WithTTL(longTTL)), "held")
	user := s.user()
	s.grant(user, "SELECT", "*")
	db := s.connect(user)
	s.poolOf(db).SetMaxIdleConns(0)
	l := s.openOn(db, locker.WithTTL(longTTL))
	infos, err := l.List(s.ctx, "")
	require.NoError(t, err)
	assert.Len(t, infos, 1, "listing needs only SELECT")

	_, err = l.Lock(s.ctx, "key")
	assert.ErrorIs(t, err, locker.ErrRefused)
	assert.ErrorContains(t, err, "command denied")

	s.grant(user, "INSERT, UPDATE, DELETE", "*") // open connections do not see this
	s.lock(l, "key")
}
