// Package gormlock keeps locks in rows of MySQL 8+ or MariaDB, through the
// connections of a *gorm.DB. A key keeps one holder for as long as the server
// keeps what it has committed; a failover that drops commits can give it two.
// [Guard] then refuses the writes of the older one.
package gormlock

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"

	"gorm.io/gorm"

	"github.com/joblock/joblock/locker"
)

// keptConns is how many of the pool's connections a Locker keeps to itself, so
// that busy handlers can starve neither locking nor renewal.
const keptConns = 2

// A Store is a [locker.Store] in MySQL or MariaDB.
type Store struct {
	db          *gorm.DB
	table       string
	noMigration bool
}

// An Option configures [New] and [Migrate].
type Option func(*Store)

// WithTable names the lock table, as "table" or "database.table". The marks of
// ticks go in that name with "_marks" added. The default is "joblock".
func WithTable(name string) Option { return func(s *Store) { s.table = name } }

// WithoutMigration keeps [locker.Open] from creating missing tables. Its error
// then has the statements to run.
func WithoutMigration() Option { return func(s *Store) { s.noMigration = true } }

// New returns a Store that uses the connection pool under db, and never closes
// it. db's transaction, scopes, callbacks and logger play no part. Mistakes are
// reported by [locker.Open].
func New(db *gorm.DB, opts ...Option) *Store {
	s := &Store{db: db, table: Claim{}.TableName()}
	for _, opt := range opts {
		opt(s)
	}
	return s
}

// Kind returns "mysql".
func (s *Store) Kind() string { return "mysql" }

// Open is for [locker.Open] to call.
func (s *Store) Open(ctx context.Context, cfg locker.SessionConfig) (locker.Session, error) {
	pool, tables, err := s.resolve()
	if err != nil {
		return nil, fmt.Errorf("%w: %w", locker.ErrRefused, err)
	}
	stats := pool.Stats()
	if size := stats.MaxOpenConnections; size > 0 && size <= keptConns {
		return nil, fmt.Errorf("%w: the pool is limited to %d connections, and a Locker keeps %d to itself; raise SetMaxOpenConns to %d or more",
			locker.ErrRefused, size, keptConns, keptConns+1)
	}
	maintenance, workerConn := newPinnedConn(pool, tables), newPinnedConn(pool, tables)
	err = maintenance.do(ctx, func(c conn) error {
		err := c.prepareSchema(ctx, !s.noMigration)
		if err == nil && !s.noMigration {
			_ = c.create(ctx, createFences, fencesTable) // only Guard needs it, and says so
		}
		return err
	})
	if err == nil {
		err = workerConn.do(ctx, func(c conn) error { return c.checkFencing(ctx) })
	}
	if err == nil {
		err = cmp.Or(maintenance.useDatabase(ctx), workerConn.useDatabase(ctx))
	}
	if err != nil {
		if after := pool.Stats(); after.WaitCount > stats.WaitCount {
			err = fmt.Errorf("%w; all %d connections of the pool were in use, and each Locker keeps %d", err, after.MaxOpenConnections, keptConns)
		}
		maintenance.close()
		workerConn.close()
		return nil, err
	}
	return startSession(cfg, maintenance, workerConn), nil
}

// resolve returns the root pool, even of a *gorm.DB inside a transaction.
func (s *Store) resolve() (*sql.DB, tables, error) {
	if s.db == nil || s.db.Config == nil || s.db.Dialector == nil {
		return nil, tables{}, errors.New("the *gorm.DB is nil, or was not made by gorm.Open")
	}
	if name := s.db.Name(); name != "mysql" {
		return nil, tables{}, fmt.Errorf("the database is %s; gormlock needs MySQL or MariaDB", name)
	}
	pool, err := s.db.DB()
	if err != nil {
		return nil, tables{}, fmt.Errorf("get the pool of the *gorm.DB: %w", err)
	}
	t, err := newTables(s.table)
	return pool, t, err
}
