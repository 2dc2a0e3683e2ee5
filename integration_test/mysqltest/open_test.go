package mysqltest

import (
	"strings"
	"sync"
	"testing"

	"github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/gormlock"
	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/locker"
)

func TestOpenNamesTheCauseAndLeavesNothingOpen(t *testing.T) {
	for name, c := range map[string]struct {
		damage  func(*fixture, *mysql.Config)
		cause   string
		refused bool
	}{
		"wrong password":   {func(_ *fixture, c *mysql.Config) { c.Passwd = "wr0ng-secret" }, "Access denied", true},
		"unknown database": {func(_ *fixture, c *mysql.Config) { c.DBName = "elsewhere" }, "'elsewhere'", true},
		"no database":      {func(_ *fixture, c *mysql.Config) { c.DBName = "" }, "No database selected", true},
		"locked account": {func(s *fixture, c *mysql.Config) {
			*c = *s.user()
			s.grant(c, "ALL", "*")
			s.admin("ALTER USER ?@'%' ACCOUNT LOCK", c.User)
		}, "is locked", true},
		"nothing listens": {func(s *fixture, c *mysql.Config) {
			proxy := servers.NewProxy(s, c.Addr)
			proxy.Refuse()
			c.Addr = proxy.Addr
		}, "connection refused", false},
		"nothing answers": {func(s *fixture, c *mysql.Config) {
			proxy := servers.NewProxy(s, c.Addr)
			proxy.BlackHole(servers.Both)
			c.Addr = proxy.Addr
		}, "deadline exceeded", false},
	} {
		t.Run(name, func(t *testing.T) {
			s := newFixture(t)
			cfg := s.config()
			c.damage(s, cfg)
			db := s.connect(cfg)
			_, err := s.tryOpen(gormlock.New(db))
			require.ErrorContains(t, err, c.cause)
			assert.NotContains(t, err.Error(), cfg.Passwd)
			if c.refused {
				assert.ErrorIs(t, err, locker.ErrRefused)
			}
			s.awaitConnections(0)
		})
	}
}

func TestTenReplicasOpenAnEmptyDatabaseAtOnce(t *testing.T) {
	s := newFixtureOn(t, shared)
	lockers := make([]*locker.Locker, 10)
	var wg sync.WaitGroup
	for i := range lockers {
		wg.Go(func() {
			var err error
			lockers[i], err = s.tryOpen(gormlock.New(s.gorm()), locker.WithTTL(longTTL))
			assert.NoError(t, err)
		})
	}
	wg.Wait()
	require.False(t, t.Failed())
	assert.ElementsMatch(t, []string{"joblock", "joblock_marks", "joblock_jobs", "joblock_fences"}, s.tables())
	s.requireWorks(lockers[0], lockers[9], "key")
}

func TestTableNamesStayNames(t *testing.T) {
	for _, table := range []string{"order", "a`b; DROP TABLE x", "100%s?", "Schlösser", strings.Repeat("t", 58)} {
		t.Run(table, func(t *testing.T) {
			s := newFixture(t)
			store := gormlock.New(s.gorm(), gormlock.WithTable(table))
			s.requireWorks(s.openStore(store, locker.WithTTL(longTTL)), s.openStore(store, locker.WithTTL(longTTL)), "key")
			assert.ElementsMatch(t, []string{table, table + "_marks", table + "_jobs", "joblock_fences"}, s.tables())
		})
	}
}

func TestQualifiedTableNeedsNoDefaultDatabase(t *testing.T) {
	s := newFixture(t)
	cfg := s.config()
	cfg.DBName = ""
	store := gormlock.New(s.connect(cfg), gormlock.WithTable(s.spec.Database+".joblock"))
	s.requireWorks(s.openStore(store, locker.WithTTL(longTTL)), s.openStore(store, locker.WithTTL(longTTL)), "key")
	s.requireBatchesWork(store)
}

// requireBatchesWork has store sweep and renew several rows at a time.
func (s *fixture) requireBatchesWork(store locker.Store) {
	s.Helper()
	s.leaveDeadRows("dead", 3)
	l := s.openStore(store)
	s.lock(l, "batch", locker.Limit(2))
	s.lock(l, "batch", locker.Limit(2))
	s.awaitRenewal("batch")
	s.awaitSwept("dead")
}

func TestProxyThatAnswersLastInsertIDItselfIsRefused(t *testing.T) {
	s := newFixture(t)
	_, err := s.tryOpen(gormlock.New(s.tapped(func(st *statement) {
		st.text = strings.ReplaceAll(st.text, "LAST_INSERT_ID()", "0")
	})))
	assert.ErrorIs(t, err, locker.ErrRefused)
	assert.ErrorContains(t, err, "proxy")
}
