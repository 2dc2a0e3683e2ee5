package gormlock_test

import (
	"database/sql"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"
	"gorm.io/gorm/utils/tests"

	"github.com/joblock/joblock/gormlock"
	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/locker/memlock"
)

// closedDB has a pool that is closed, so that it never dials.
func closedDB(t *testing.T) *gorm.DB {
	pool, err := sql.Open("mysql", "/app")
	require.NoError(t, err)
	require.NoError(t, pool.Close())
	db, err := gorm.Open(mysql.New(mysql.Config{Conn: pool, SkipInitializeWithVersion: true}), &gorm.Config{DisableAutomaticPing: true})
	require.NoError(t, err)
	return db
}

func TestOpenAndMigrateNameTheMistake(t *testing.T) {
	other, err := gorm.Open(tests.DummyDialector{})
	require.NoError(t, err)
	for name, c := range map[string]struct {
		db           *gorm.DB
		table, cause string
	}{
		"nil":              {nil, "locks", "is nil"},
		"zero":             {&gorm.DB{}, "locks", "gorm.Open"},
		"another database": {other, "locks", "needs MySQL or MariaDB"},
		"closed pool":      {closedDB(t), "locks", "database is closed"},
		"no table":         {closedDB(t), "", `WithTable("")`},
		"only a database":  {closedDB(t), "ops.", "WithTable"},
		"empty database":   {closedDB(t), ".locks", "WithTable"},
		"three parts":      {closedDB(t), "a.b.c", "WithTable"},
		"too long":         {closedDB(t), strings.Repeat("t", 59), "1 to 58 characters"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := locker.Open(t.Context(), gormlock.New(c.db, gormlock.WithTable(c.table)))
			assert.ErrorContains(t, err, c.cause)
			assert.ErrorContains(t, gormlock.Migrate(c.db, gormlock.WithTable(c.table)), c.cause)
		})
	}
}

func TestGuardNamesTheMistake(t *testing.T) {
	locks, err := locker.Open(t.Context(), memlock.New())
	require.NoError(t, err)
	defer func() { assert.NoError(t, locks.Close()) }()
	lease, err := locks.Lock(t.Context(), "key")
	require.NoError(t, err)
	defer func() { assert.NoError(t, lease.Unlock()) }()

	db := closedDB(t)
	assert.ErrorContains(t, gormlock.Guard(db, nil), "the lease is nil")
	assert.ErrorContains(t, gormlock.Guard(nil, lease), "the transaction is nil")
	assert.ErrorContains(t, gormlock.Guard(db, lease), "inside a transaction")
	assert.ErrorContains(t, gormlock.Guard(db.Begin(), lease), "database is closed")
}
