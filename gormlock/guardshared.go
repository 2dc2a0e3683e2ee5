package gormlock

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"weak"

	"gorm.io/gorm"

	"github.com/joblock/joblock/locker"
)

const (
	shareFence = "SELECT kind,fence FROM " + fencesTable + " WHERE lock_key=? LOCK IN SHARE MODE"
	probeFence = "SELECT 1 FROM " + fencesTable + " WHERE lock_key=%s"
	addFence   = "INSERT IGNORE INTO " + fencesTable + " (lock_key,kind,fence) VALUES (%s,%s,0)"

	maxKnownRows = 100_000
)

// A fenceRow is a key's row in Guard's table, in the database of one pool.
type fenceRow struct {
	pool weak.Pointer[sql.DB]
	key  string
}

// knownRows are those that have been seen to exist.
var knownRows struct {
	sync.Mutex
	rows map[fenceRow]bool
}

// passShared leaves the key's row locked against exclusive holders only.
func passShared(ctx context.Context, tx *gorm.DB, lease *locker.Lease) (kind string, fence int64, err error) {
	if err := ensureFenceRow(ctx, tx, lease); err != nil {
		return "", 0, err
	}
	kind, fence, err = readFence(ctx, tx.Statement.ConnPool, shareFence, lease.Key())
	if errors.Is(err, sql.ErrNoRows) { // someone has deleted it, so this once others must wait
		return passExclusive(ctx, tx.Statement.ConnPool, lease, 0)
	}
	return kind, fence, err
}

// ensureFenceRow works outside the transaction. A row that was inserted inside it would
// keep other shared holders waiting, and a plain read would fix its snapshot too early.
// The pool may be used up by such transactions, so it makes a connection of its own.
func ensureFenceRow(ctx context.Context, tx *gorm.DB, lease *locker.Lease) error {
	app, err := tx.DB()
	if err != nil {
		return err
	}
	row := fenceRow{weak.Make(app), lease.Key()}
	knownRows.Lock()
	isKnown := knownRows.rows[row]
	knownRows.Unlock()
	if isKnown {
		return nil
	}

	own, err := newPools(app)
	if err != nil {
		return err
	}
	defer own.close()
	pinned := newPinnedConn(own.pinned, tables{}, nil)
	defer pinned.close()
	if err := pinned.connect(ctx); err != nil {
		return err
	}
	c := conn{pinned.conn, pinned}
	err = c.QueryRowContext(ctx, fmt.Sprintf(probeFence, literal(row.key))).Scan(new(int))
	if errors.Is(err, sql.ErrNoRows) {
		err = c.exec(ctx, fmt.Sprintf(addFence, literal(row.key), literal(lease.StoreKind())))
	}
	if err != nil && serverError(err) != errLockWait { // then an open transaction is inserting it
		return err
	}

	knownRows.Lock()
	defer knownRows.Unlock()
	if knownRows.rows == nil || len(knownRows.rows) == maxKnownRows {
		knownRows.rows = map[fenceRow]bool{}
	}
	knownRows.rows[row] = true
	return nil
}
