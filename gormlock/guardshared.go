package gormlock

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"
	"weak"

	"gorm.io/gorm"

	"github.com/joblock/joblock/locker"
)

const (
	shareFence = "SELECT kind,fence FROM " + fencesTable + " WHERE lock_key=? LOCK IN SHARE MODE"
	probeFence = "SELECT 1 FROM " + fencesTable + " WHERE lock_key=%s"
	addFence   = "INSERT IGNORE INTO " + fencesTable + " (lock_key,kind,fence) VALUES (%s,%s,0)"

	maxKnownRows = 100_000
	keepConnFor  = 200 * time.Millisecond
)

// passShared leaves the key's row locked against exclusive holders only.
func passShared(ctx context.Context, tx *gorm.DB, lease *locker.Lease) (kind string, fence int64, err error) {
	app, err := tx.DB()
	if err != nil {
		return "", 0, err
	}
	rows := fenceRowsOf(app)
	if err := rows.ensure(ctx, app, lease); err != nil {
		return "", 0, err
	}
	kind, fence, err = readFence(ctx, tx.Statement.ConnPool, shareFence, lease.Key())
	if errors.Is(err, sql.ErrNoRows) { // someone has deleted it; of two that find that at once, one is rolled back
		return passExclusive(ctx, tx.Statement.ConnPool, lease, 0)
	}
	return kind, fence, err
}

// fenceRows adds missing rows to Guard's table, outside the transactions. A row that was
// inserted inside one would keep other shared holders waiting, and a plain read would fix
// its snapshot too early. Those transactions may have used up the application's pool, so
// it has one connection of its own while there is work.
type fenceRows struct {
	inUse  chan struct{} // a mutex for pools and pinned that a context can give up on
	pools  *pools
	pinned *pinnedConn
	idle   *time.Timer

	mu    sync.Mutex
	known map[string]bool // keys whose rows have been seen
}

var allFenceRows = struct {
	sync.Mutex
	byPool map[weak.Pointer[sql.DB]]*fenceRows
}{byPool: map[weak.Pointer[sql.DB]]*fenceRows{}}

func fenceRowsOf(app *sql.DB) *fenceRows {
	allFenceRows.Lock()
	defer allFenceRows.Unlock()
	pool := weak.Make(app)
	if allFenceRows.byPool[pool] == nil {
		allFenceRows.byPool[pool] = &fenceRows{inUse: make(chan struct{}, 1), known: map[string]bool{}}
		runtime.AddCleanup(app, func(pool weak.Pointer[sql.DB]) {
			allFenceRows.Lock()
			defer allFenceRows.Unlock()
			delete(allFenceRows.byPool, pool)
		}, pool)
	}
	return allFenceRows.byPool[pool]
}

func (f *fenceRows) isKnown(key string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.known[key]
}

func (f *fenceRows) ensure(ctx context.Context, app *sql.DB, lease *locker.Lease) (err error) {
	key := lease.Key()
	if f.isKnown(key) {
		return nil
	}
	select {
	case f.inUse <- struct{}{}:
		defer func() { <-f.inUse }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if f.pools == nil {
		if f.pools, err = newPools(app); err != nil {
			return err
		}
		f.pinned, f.idle = newPinnedConn(f.pools.pinned, tables{}, nil), time.AfterFunc(keepConnFor, f.disconnect)
	}
	defer f.idle.Reset(keepConnFor)
	err = f.pinned.do(ctx, func(c conn) error {
		err := c.QueryRowContext(ctx, fmt.Sprintf(probeFence, literal(key))).Scan(new(int))
		if errors.Is(err, sql.ErrNoRows) {
			err = c.exec(ctx, fmt.Sprintf(addFence, literal(key), literal(lease.StoreKind())))
		}
		// Guard's own statement then waits for the transaction that is inserting the row, or names the table.
		if number := serverError(err); number == errLockWait || number == errNoTable {
			return nil
		}
		return err
	})

	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.known) == maxKnownRows {
		clear(f.known)
	}
	f.known[key] = err == nil
	return err
}

func (f *fenceRows) disconnect() {
	f.inUse <- struct{}{}
	defer func() { <-f.inUse }()
	if f.pools != nil {
		f.pinned.close()
		f.pools.close()
		f.pools = nil
	}
}
