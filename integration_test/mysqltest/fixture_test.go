// Package mysqltest tests gormlock on a real server whose settings are unusual
// or that fails. It runs on MariaDB, or on the server that JOBLOCK_MYSQLD names.
package mysqltest

import (
	"context"
	"crypto/rand"
	"database/sql"
	"log/slog"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/joblock/joblock/gormlock"
	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/integration_test/setups"
	"github.com/joblock/joblock/locker"
)

const (
	// waitTimeout bounds a test. It is generous because a busy machine is no failure.
	waitTimeout = 90 * time.Second
	// longTTL is a lease time under which a slow call is not yet a failed one.
	longTTL = 25 * time.Second
)

var shared *servers.MySQL

func TestMain(m *testing.M) {
	var scope servers.Scope
	defer scope.Close()
	shared = servers.StartMySQL(&scope, servers.MySQLOptions{Password: "pa55 w@rd/:"})
	m.Run()
}

// A fixture is one test's database.
type fixture struct {
	*testing.T
	ctx     context.Context
	server  *servers.MySQL
	spec    setups.Spec
	adminDB *sql.DB // for what an operator would do by hand
}

// newFixture makes the test parallel, on the shared server.
func newFixture(t *testing.T) *fixture {
	t.Parallel()
	return newFixtureOn(t, shared)
}

// newFixtureOnOwnServer makes the test parallel, on a server that it may harm.
func newFixtureOnOwnServer(t *testing.T, args ...string) *fixture {
	t.Parallel()
	return newFixtureOn(t, servers.StartMySQL(t, servers.MySQLOptions{Args: args}))
}

func newFixtureOn(t *testing.T, server *servers.MySQL) *fixture {
	ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
	t.Cleanup(cancel)
	s := &fixture{T: t, ctx: ctx, server: server, spec: setups.OfMySQL(t, server)}
	cfg := s.config()
	cfg.InterpolateParams = true
	s.adminDB = s.poolOf(s.connect(cfg))
	s.adminDB.SetMaxIdleConns(0)
	return s
}

func (s *fixture) config() *mysql.Config              { return s.spec.MySQLConfig(s) }
func (s *fixture) connect(cfg *mysql.Config) *gorm.DB { return setups.OpenGorm(s, cfg) }
func (s *fixture) gorm() *gorm.DB                     { return s.connect(s.config()) }

func (s *fixture) poolOf(db *gorm.DB) *sql.DB {
	pool, err := db.DB()
	require.NoError(s, err)
	return pool
}

func (s *fixture) tryOpen(store locker.Store, opts ...locker.Option) (*locker.Locker, error) {
	logger := locker.WithLogger(slog.New(slog.NewTextHandler(s.Output(), nil)))
	l, err := locker.Open(s.ctx, store, append([]locker.Option{logger}, opts...)...)
	if err == nil {
		s.Cleanup(func() { _ = l.Close() })
	}
	return l, err
}

func (s *fixture) openStore(store locker.Store, opts ...locker.Option) *locker.Locker {
	s.Helper()
	l, err := s.tryOpen(store, opts...)
	require.NoError(s, err)
	return l
}

func (s *fixture) openOn(db *gorm.DB, opts ...locker.Option) *locker.Locker {
	s.Helper()
	return s.openStore(gormlock.New(db), opts...)
}

func (s *fixture) open(opts ...locker.Option) *locker.Locker {
	s.Helper()
	return s.openOn(s.gorm(), opts...)
}

// session is the store with no Locker to repeat its calls or to queue them.
func (s *fixture) session(db *gorm.DB) locker.Session { return s.sessionWithTTL(db, 10*waitTimeout) }

func (s *fixture) sessionWithTTL(db *gorm.DB, ttl time.Duration) locker.Session {
	session, err := gormlock.New(db).Open(s.ctx, locker.SessionConfig{
		ID: rand.Text()[:16], Holder: "test", TTL: ttl, Timeout: waitTimeout, Logger: slog.Default(),
		Admit: func(locker.ClaimID, int64) {}, Recheck: func() {},
	})
	require.NoError(s, err)
	s.Cleanup(func() { _ = session.Close() })
	return session
}

func (s *fixture) lock(l *locker.Locker, key string, opts ...locker.LockOption) *locker.Lease {
	s.Helper()
	lease, err := l.Lock(s.ctx, key, opts...)
	require.NoError(s, err)
	s.Cleanup(func() { _ = lease.Unlock() })
	return lease
}

// wait starts a Lock, and returns a function that waits for its lease.
func (s *fixture) wait(l *locker.Locker, key string) func() *locker.Lease {
	var lease *locker.Lease
	done := start(func() (err error) {
		if lease, err = l.Lock(s.ctx, key); err == nil {
			context.AfterFunc(s.ctx, func() { _ = lease.Unlock() })
		}
		return err
	})
	return func() *locker.Lease {
		s.Helper()
		require.NoError(s, <-done)
		return lease
	}
}

func start(fn func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- fn() }()
	return done
}

func (s *fixture) requireBusy(l *locker.Locker, key string) {
	s.Helper()
	_, err := l.TryLock(s.ctx, key)
	require.ErrorIs(s, err, locker.ErrBusy)
}

// requireWorks has key go from a to a waiting b, with a tick and a listing.
func (s *fixture) requireWorks(a, b *locker.Locker, key string) {
	s.Helper()
	first := s.lock(a, key)
	s.requireBusy(b, key)
	entered := s.wait(b, key)
	s.until("a waiter is listed", func() bool {
		infos, err := a.List(s.ctx, key)
		require.NoError(s, err)
		return len(infos) == 1 && infos[0].Waiting == 1
	})
	require.NoError(s, first.Unlock())
	second := entered()
	require.Greater(s, second.Fence(), first.Fence())
	s.requireBusy(a, key)
	require.NoError(s, second.Unlock())

	tick := time.Now()
	for _, l := range []*locker.Locker{a, b} {
		ran, err := l.Once(s.ctx, key, tick, nothing)
		require.NoError(s, err)
		require.Equal(s, l == a, ran)
	}
}

func nothing(context.Context) error { return nil }

// awaitLoss returns why the lease ended.
func (s *fixture) awaitLoss(lease *locker.Lease) error {
	s.Helper()
	s.until("the lease ends", func() bool { return lease.Context().Err() != nil })
	cause := context.Cause(lease.Context())
	require.ErrorIs(s, cause, locker.ErrLost)
	return cause
}

func (s *fixture) until(what string, done func() bool) {
	s.Helper()
	for pause := time.Millisecond; !done(); pause = min(2*pause, 50*time.Millisecond) {
		require.NoError(s, s.ctx.Err(), "while waiting until %s", what)
		time.Sleep(pause)
	}
}

func (s *fixture) recovered(since time.Time) {
	s.Helper()
	s.Logf("recovered in %v", time.Since(since).Round(time.Millisecond))
}
