package gormlock

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/joblock/joblock/locker"
)

// The server's error numbers.
const (
	errDatabaseDenied = 1044
	errAccessDenied   = 1045
	errNoDatabase     = 1046
	errBadDatabase    = 1049
	errBadColumn      = 1054
	errTableDenied    = 1142
	errColumnDenied   = 1143
	errNoTable        = 1146
	errLockWait       = 1205
	errDeadlock       = 1213
	errRowChanged     = 1020 // MariaDB's innodb_snapshot_isolation
)

// Whatever the user's DSN and the server's defaults say, each statement must
// commit by itself, see only what is committed, and return all its rows.
var setUpConn = []string{
	"ROLLBACK",
	"SET SESSION autocommit = 1, sql_mode = 'STRICT_ALL_TABLES', sql_safe_updates = 0, sql_select_limit = 18446744073709551615, " +
		"innodb_lock_wait_timeout = 1, lock_wait_timeout = 5",
	"SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ",
}

// A lane is one connection, kept out of the pool and replaced when it breaks.
// No transaction spans its statements, so a process that freezes or is cut off
// leaves no row locked.
type lane struct {
	pool   *sql.DB
	tables tables
	turn   chan struct{} // holds a value while the lane is in use

	conn      *sql.Conn
	waryUntil time.Time // rows may be locked by someone's open transaction
}

// A conn is a lane's connection during one turn.
type conn struct {
	*sql.Conn
	tables
	wary bool
}

func newLane(pool *sql.DB, t tables) *lane {
	return &lane{pool: pool, tables: t, turn: make(chan struct{}, 1)}
}

// do calls fn, which must be safe to repeat: it is called again if a kept
// connection proves dead, or to get round a locked row.
func (l *lane) do(ctx context.Context, fn func(conn) error) error {
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	for again := l.conn != nil; ; again = false {
		err := l.connect(ctx)
		if err == nil {
			err = fn(conn{Conn: l.conn, tables: l.tables, wary: time.Now().Before(l.waryUntil)})
		}
		if err == nil || errors.Is(err, locker.ErrRefused) {
			return err
		}
		number := serverError(err)
		switch number {
		case errNoTable:
			return l.tables.howToCreate(err)
		case errDatabaseDenied, errAccessDenied, errNoDatabase, errBadDatabase, errBadColumn, errTableDenied, errColumnDenied:
			return fmt.Errorf("%w: %w", locker.ErrRefused, err)
		case errLockWait:
		default: // a server that has turned read-only, too: the address may lead to a new primary
			l.hangUp()
		}
		if number == errLockWait || errors.Is(err, context.DeadlineExceeded) {
			l.waryUntil = time.Now().Add(10 * time.Second)
		}
		if !again || ctx.Err() != nil {
			return err
		}
	}
}

func (l *lane) connect(ctx context.Context) (err error) {
	if l.conn != nil {
		return nil
	}
	if l.conn, err = l.pool.Conn(ctx); err != nil {
		if err.Error() == "sql: database is closed" { // not exported
			return fmt.Errorf("%w: %w", locker.ErrRefused, err)
		}
		return err
	}
	for _, statement := range setUpConn {
		if _, err := l.conn.ExecContext(ctx, statement); err != nil {
			l.hangUp()
			return err
		}
	}
	return nil
}

// hangUp really closes the connection. Close would return it to the pool, with
// its settings changed and its bells held.
func (l *lane) hangUp() {
	if l.conn != nil {
		_ = l.conn.Raw(func(any) error { return driver.ErrBadConn })
		l.conn = nil
	}
}

// exec runs a statement again if it was a deadlock's victim. Rows are taken in
// key order, but gaps cannot be.
func (c conn) exec(ctx context.Context, statement string) error {
	for {
		_, err := c.ExecContext(ctx, statement)
		if number := serverError(err); number != errDeadlock && number != errRowChanged {
			return err
		}
	}
}

// each calls scan for each row of a query.
func (c conn) each(ctx context.Context, query string, scan func(*sql.Rows) error) error {
	rows, err := c.QueryContext(ctx, query)
	if err != nil {
		return err
	}
	defer func() { _ = rows.Close() }() // Err has what matters
	for rows.Next() {
		if err := scan(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}

// serverError returns the number of an error that the server sent, or 0.
func serverError(err error) uint16 {
	if e, ok := errors.AsType[*mysql.MySQLError](err); ok {
		return e.Number
	}
	return 0
}
