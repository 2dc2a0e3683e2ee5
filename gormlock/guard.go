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

const (
	raiseFence = "INSERT INTO " + fencesTable + " (lock_key,kind,fence) VALUES (?,?,?) " +
		"ON DUPLICATE KEY UPDATE fence=IF(kind=VALUES(kind),GREATEST(fence,VALUES(fence)),fence)"
	selectFence = "SELECT kind,fence FROM " + fencesTable + " WHERE lock_key=? FOR UPDATE"
)

// ErrOtherStore means that [Guard] has seen the key under another kind of store.
var ErrOtherStore = errors.New("joblock: fences of different kinds of store do not compare")

// Guard makes a transaction safe from a holder that was frozen or cut off, if it
// is called first in that transaction. It fails with [locker.ErrLost] if the
// lease has ended or a later holder of the key has passed it, and makes later
// holders wait until this transaction ends. After any error, roll back.
//
// The lease must be exclusive or [locker.Shared]. Transactions under shared leases
// do not wait for each other, and are refused only for a later exclusive holder.
//
// The lease may come from any store. Unless that is a gormlock Store on this
// database, call [Migrate] first.
func Guard(tx *gorm.DB, lease *locker.Lease) error {
	switch {
	case lease == nil:
		return errors.New("joblock: Guard: the lease is nil; is the job running under a lock?")
	case !lease.Exclusive() && !lease.Shared():
		return errors.New("joblock: Guard: the lease has a Limit above 1, so its fence orders nothing; take the key alone, or Shared")
	case tx == nil || tx.Statement == nil:
		return errors.New("joblock: Guard: the transaction is nil")
	case tx.Error != nil:
		return fmt.Errorf("joblock: Guard: %w", tx.Error)
	}
	if _, ok := tx.Statement.ConnPool.(gorm.TxCommitter); !ok {
		return errors.New("joblock: Guard must be called inside a transaction, with that transaction's *gorm.DB")
	}
	if err := lease.Err(); err != nil {
		return err
	}

	kind, fence, err := pass(cmp.Or(tx.Statement.Context, context.Background()), tx, lease)
	switch {
	case serverError(err) == errNoTable:
		return fmt.Errorf("joblock: Guard: %w; call gormlock.Migrate, or run: %s", err, fmt.Sprintf(createFences, fencesTable))
	case err != nil:
		return errors.Join(fmt.Errorf("joblock: Guard %q: %w", lease.Key(), err), lease.Err())
	case kind != lease.StoreKind():
		return fmt.Errorf("%w: key %q has been guarded under %s, and this lease is from %s; once no worker uses the old store, run: DELETE FROM %s WHERE lock_key = %s",
			ErrOtherStore, lease.Key(), kind, lease.StoreKind(), fencesTable, literal(lease.Key()))
	case fence > lease.Fence():
		return fmt.Errorf("%w: fence %d of key %q has been passed by fence %d", locker.ErrLost, lease.Fence(), lease.Key(), fence)
	}
	return lease.Err() // it may have waited long for the row
}

// pass goes to the transaction's connection itself, past GORM's scopes, DryRun and
// resolvers. It returns the key's row, and leaves it locked.
func pass(ctx context.Context, tx *gorm.DB, lease *locker.Lease) (kind string, fence int64, err error) {
	if lease.Shared() {
		return passShared(ctx, tx, lease)
	}
	return passExclusive(ctx, tx.Statement.ConnPool, lease, lease.Fence())
}

func passExclusive(ctx context.Context, tx gorm.ConnPool, lease *locker.Lease, raiseTo int64) (kind string, fence int64, err error) {
	result, err := tx.ExecContext(ctx, raiseFence, []byte(lease.Key()), lease.StoreKind(), raiseTo)
	if err != nil {
		return "", 0, err
	}
	if n, _ := result.RowsAffected(); n == 2 { // it changed the row; under clientFoundRows, 1 may mean that it did not
		return lease.StoreKind(), raiseTo, nil
	}
	return readFence(ctx, tx, selectFence, lease.Key())
}

// readFence does not use QueryRowContext, whose error GORM's prepared statements drop.
func readFence(ctx context.Context, tx gorm.ConnPool, query, key string) (kind string, fence int64, err error) {
	rows, err := tx.QueryContext(ctx, query, []byte(key))
	if err != nil {
		return "", 0, err
	}
	err = sql.ErrNoRows
	if rows.Next() {
		err = rows.Scan(&kind, &fence)
	}
	return kind, fence, cmp.Or(rows.Err(), rows.Close(), err)
}
