package mysqltest

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/joblock/joblock/gormlock"
	"github.com/joblock/joblock/locker"
)

// elsewhere opens a Locker that excludes no other, as if those had been frozen past their leases.
func (s *fixture) elsewhere() *locker.Locker {
	return s.openStore(gormlock.New(s.gorm(), gormlock.WithTable("elsewhere")))
}

func TestSharedTransactionsRunTogetherAndAnExclusiveOneWaitsForThem(t *testing.T) {
	for _, level := range []string{"REPEATABLE-READ", "READ-COMMITTED"} {
		t.Run(level, func(t *testing.T) {
			s := newFixture(t)
			db, l := s.withDSN(s.isolation(level)), s.open()
			s.poolOf(db).SetMaxOpenConns(3)
			frozen := s.lock(l, "key", locker.Shared())
			first, second := s.guarded(db, frozen), s.guarded(db, s.lock(l, "key", locker.Shared()))
			assert.NoError(t, guard(db, s.lock(l, "other key")))

			done := s.startGuard(db, s.lock(s.elsewhere(), "key"))
			require.NoError(t, first.Commit().Error)
			require.Empty(t, done)
			require.NoError(t, second.Commit().Error)
			require.NoError(t, <-done)

			assert.ErrorIs(t, guard(db, frozen), locker.ErrLost)
			assert.NoError(t, frozen.Err(), "only the fence can have refused it")
			assert.NoError(t, guard(db, s.lock(l, "key", locker.Shared())))
		})
	}
}

func TestSharedTransactionWaitsForAnExclusiveOneAndSeesItsWrites(t *testing.T) {
	s := newFixture(t)
	db := s.gorm()
	s.exec("CREATE TABLE closed (day INT)")
	exclusive := s.guarded(db, s.lock(s.elsewhere(), "key"))
	require.NoError(t, exclusive.Exec("INSERT INTO closed VALUES (1)").Error)
	lease := s.lock(s.open(), "key", locker.Shared())
	var closed int64
	done := start(func() error {
		return db.Transaction(func(tx *gorm.DB) error {
			if err := gormlock.Guard(tx, lease); err != nil {
				return err
			}
			return tx.Table("closed").Count(&closed).Error
		})
	})
	s.until("Guard waits", func() bool { return s.running("%LOCK IN SHARE MODE") == 1 })
	require.NoError(t, exclusive.Commit().Error)
	require.NoError(t, <-done)
	assert.EqualValues(t, 1, closed)

	s.exec("DELETE FROM joblock_fences")
	assert.NoError(t, guard(db, lease))
}

func TestSharedGuardsOnManyNewKeysAddOneConnection(t *testing.T) {
	s := newFixture(t)
	l, user := s.open(), s.user()
	s.grant(user, "ALL", "*")
	s.admin("ALTER USER ?@'%' WITH MAX_USER_CONNECTIONS 12", user.User) // one spare, for a connection that is closing
	db := s.connect(user)
	s.poolOf(db).SetMaxOpenConns(10)
	s.poolOf(db).SetMaxIdleConns(10)
	s.forKeys(100, func(_ locker.ClaimID, key string) error {
		return l.Do(s.ctx, key, func(ctx context.Context) error {
			lease, _ := locker.FromContext(ctx)
			return guard(db, lease)
		}, locker.Shared())
	})
}
