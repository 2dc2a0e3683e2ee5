package mysqltest

import (
	"context"
	"database/sql"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/gormlock"
	"github.com/joblock/joblock/locker"
)

// exhaust takes the rest of the pool, as busy handlers would.
func (s *fixture) exhaust(pool *sql.DB) {
	for pool.Stats().InUse < pool.Stats().MaxOpenConnections {
		conn, err := pool.Conn(s.ctx)
		require.NoError(s, err)
		s.Cleanup(func() { _ = conn.Close() })
	}
}

func TestHandlersThatUseUpThePoolStarveNothing(t *testing.T) {
	for name, size := range map[string]int{"smallest": 3, "with room for listeners": 8} {
		t.Run(name, func(t *testing.T) {
			s := newFixture(t)
			db := s.gorm()
			pool := s.poolOf(db)
			pool.SetMaxOpenConns(size)
			pool.SetConnMaxLifetime(time.Millisecond)
			starved, other := s.openOn(db, locker.WithTTL(longTTL)), s.open(locker.WithTTL(longTTL))
			s.exhaust(pool)

			s.lock(starved, "held")
			s.requireWorks(other, starved, "key")
			s.awaitRenewal("held")
			assert.Zero(t, pool.Stats().WaitCount)
		})
	}
}

func TestOpenSaysThatThePoolIsUsedUp(t *testing.T) {
	s := newFixture(t)
	db := s.gorm()
	s.poolOf(db).SetMaxOpenConns(3)
	s.exhaust(s.poolOf(db))
	ctx, cancel := context.WithTimeout(s.ctx, time.Second)
	defer cancel()
	_, err := locker.Open(ctx, gormlock.New(db))
	assert.ErrorContains(t, err, "all 3 connections of the pool were in use")
}

func TestCloseGivesBackEveryConnectionAndLeavesThePoolOpen(t *testing.T) {
	s := newFixture(t)
	db := s.gorm()
	l := s.openOn(db, locker.WithTTL(longTTL))
	assert.Equal(t, 2, s.poolOf(db).Stats().InUse)
	s.requireWorks(s.open(locker.WithTTL(longTTL)), l, "key")
	require.NoError(t, l.Close())
	assert.Zero(t, s.poolOf(db).Stats().InUse)
	assert.NoError(t, s.poolOf(db).PingContext(s.ctx))
}
