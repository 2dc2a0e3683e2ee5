// Package gormlock keeps locks in rows of MySQL 8+ or MariaDB, with the
// settings of a *gorm.DB. A key keeps one holder through restarts and failovers,
// because a server that may lack the last commits grants nothing for one lease
// time. It cannot do so if two primaries both go on serving writes; [Guard] then
// refuses the writes of the older holder.
package gormlock

import (
	"context"
	"errors"
	"fmt"

	"gorm.io/gorm"

	"github.com/joblock/joblock/locker"
)

// A Store is a [locker.Store] in MySQL or MariaDB.
type Store struct {
	db          *gorm.DB
	table       string
	noMigration bool
}

// An Option configures [New] and [Migrate].
type Option func(*Store)

// WithTable names the lock table, as "table" or "database.table". Scheduled jobs use
// that name with "_marks" and "_jobs" added. The default is "joblock".
func WithTable(name string) Option { return func(s *Store) { s.table = name } }

// WithoutMigration keeps [locker.Open] from creating missing tables. Its error
// then has the statements to run.
func WithoutMigration() Option { return func(s *Store) { s.noMigration = true } }

// New returns a Store that connects as db does, with connections of its own.
// db's transaction, scopes, callbacks and logger play no part. Mistakes are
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
	pools, tables, err := s.resolve()
	if err != nil {
		return nil, fmt.Errorf("%w: %w", locker.ErrRefused, err)
	}
	session := newSession(cfg, pools, tables)
	if cfg.ReadOnly {
		err = session.maintenance.do(ctx, func(c conn) error { return c.checkFormatIfAny(ctx) })
	} else {
		err = session.start(ctx, !s.noMigration)
	}
	if err != nil {
		return nil, errors.Join(err, session.Close())
	}
	return session, nil
}

// resolve returns pools that the caller must close.
func (s *Store) resolve() (*pools, tables, error) {
	if s.db == nil || s.db.Config == nil || s.db.Dialector == nil {
		return nil, tables{}, errors.New("the *gorm.DB is nil, or was not made by gorm.Open")
	}
	if name := s.db.Name(); name != "mysql" {
		return nil, tables{}, fmt.Errorf("the database is %s; gormlock needs MySQL or MariaDB", name)
	}
	pool, err := s.db.DB() // the root pool, even inside a transaction
	if err != nil {
		return nil, tables{}, fmt.Errorf("get the pool of the *gorm.DB: %w", err)
	}
	t, err := newTables(s.table)
	if err != nil {
		return nil, t, err
	}
	own, err := newPools(pool)
	return own, t, err
}
