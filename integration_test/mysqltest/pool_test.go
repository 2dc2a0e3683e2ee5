package mysqltest

import (
	"database/sql"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/locker"
)

// take takes n connections from the pool, as busy handlers would.
func (s *fixture) take(pool *sql.DB, n int) (conns []*sql.Conn) {
	for range n {
		conn, err := pool.Conn(s.ctx)
		require.NoError(s, err)
		s.Cleanup(func() { _ = conn.Close() })
		conns = append(conns, conn)
	}
	return conns
}

func (s *fixture) awaitConnections(n int) {
	s.Helper()
	s.until("the connections are closed", func() bool {
		return len(s.table(s.server.Admin, "SELECT id FROM information_schema.processlist WHERE db = ?", s.spec.Database)) == n
	})
}

func TestHandlersThatUseUpThePoolStarveNothing(t *testing.T) {
	for name, size := range map[string]int{"smallest": 1, "with room for listeners": 10} {
		t.Run(name, func(t *testing.T) {
			s := newFixture(t)
			network := servers.NewNetwork(t)
			db := s.spec.Through(network).Gorm(t)
			pool := s.poolOf(db)
			pool.SetMaxOpenConns(size)
			s.take(pool, size)
			starved := s.openOn(db)
			lease := s.lock(starved, "held")

			network.ResetConnections()
			s.requireWorks(s.open(), starved, "key")
			s.awaitRenewal("held")
			assert.NoError(t, lease.Unlock())
			assert.Zero(t, pool.Stats().WaitCount)
		})
	}
}

func TestDeadIdleConnectionsOfTheApplicationCostNoLease(t *testing.T) {
	s := newFixture(t)
	oldRoute := servers.NewProxy(t, s.server.Addr)
	address := servers.NewProxy(t, oldRoute.Addr)
	cfg := s.config()
	cfg.Addr = address.Addr
	db := s.connect(cfg)
	s.poolOf(db).SetMaxIdleConns(10)
	lease := s.lock(s.openOn(db), "key")
	for _, conn := range s.take(s.poolOf(db), 10) {
		require.NoError(t, conn.Close())
	}

	address.MoveTo(s.server.Addr)
	oldRoute.BlackHole(servers.Both)
	time.Sleep(locker.DefaultTTL)
	assert.Positive(t, oldRoute.Traffic().Swallowed)
	assert.NoError(t, lease.Unlock())
}

func TestCloseEndsEveryConnectionAndLeavesThePoolOpen(t *testing.T) {
	s := newFixture(t)
	db := s.gorm()
	l, other := s.openOn(db), s.open()
	s.awaitConnections(4)
	s.requireWorks(other, l, "key")
	require.NoError(t, l.Close())
	require.NoError(t, other.Close())
	s.awaitConnections(0)
	assert.NoError(t, s.poolOf(db).PingContext(s.ctx))
}
