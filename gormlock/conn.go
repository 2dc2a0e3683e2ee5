package gormlock

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/joblock/joblock/locker"
)

// The server's error numbers.
const (
	errRowChanged  = 1020 // MariaDB's innodb_snapshot_isolation
	errTableDenied = 1142
	errNoTable     = 1146
	errLockWait    = 1205
	errDeadlock    = 1213
)

// refusals are the errors that waiting cannot mend.
var refusals = []uint16{
	1044, errTableDenied, 1143, // no right on the database, table or column
	1045, 1130, 1698, // wrong password, host or way to log in
	1820, 1862, // the password has expired
	3118, 4151, // the account is locked: MySQL, MariaDB
	3159,             // the server requires TLS
	1046, 1049, 1054, // no database chosen, no such database, no such column
}

// Whatever the user's DSN and the server's defaults say, each statement must
// commit by itself, see only what is committed, and return all its rows. A pinnedConn
// is never idle for long, so wait_timeout ends only those of lost processes.
var setUpConn = []string{
	"ROLLBACK AND NO CHAIN NO RELEASE",
	"SET SESSION autocommit = 1, sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', sql_safe_updates = 0, " +
		"sql_select_limit = 18446744073709551615, sql_big_selects = 1, innodb_lock_wait_timeout = 1, lock_wait_timeout = 5, wait_timeout = 60",
	"SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ",
}

// A pinnedConn is one connection, kept out of the pool and replaced when it breaks.
// No transaction spans its statements, so a process that freezes or is cut off
// leaves no row locked.
type pinnedConn struct {
	pool   *sql.DB
	tables tables
	inUse  chan struct{} // a mutex that a context can give up on

	setUp  []string // the statements for a new connection
	conn   *sql.Conn
	locked lockedRows
}

// A conn is a pinnedConn's connection during one call of do.
type conn struct {
	*sql.Conn
	tables
	locked *lockedRows
}

func newPinnedConn(pool *sql.DB, t tables) *pinnedConn {
	return &pinnedConn{pool: pool, tables: t, setUp: setUpConn, inUse: make(chan struct{}, 1)}
}

// do workerConn fn, which must be safe to repeat: it is called again if a kept
// connection proves dead, or to get round a locked row.
func (p *pinnedConn) do(ctx context.Context, fn func(conn) error) error {
	select {
	case p.inUse <- struct{}{}:
		defer func() { <-p.inUse }()
	case <-ctx.Done():
		return ctx.Err()
	}
	for mayRetry := p.conn != nil; ; mayRetry = false {
		wasChecking := p.locked.isChecking()
		err := p.connect(ctx)
		if err == nil {
			err = fn(conn{Conn: p.conn, tables: p.tables, locked: &p.locked})
		}
		if err == nil {
			return nil
		}
		number := serverError(err)
		if number == errLockWait || errors.Is(err, context.DeadlineExceeded) {
			p.locked.startChecking()
		}
		// A connection keeps the rights that it began with, and its server may
		// have turned read-only while the address leads to a new primary.
		if number != errLockWait {
			p.close()
		}
		switch {
		case errors.Is(err, locker.ErrRefused):
			return err
		case number == errNoTable:
			return p.tables.howToCreate(err)
		case slices.Contains(refusals, number):
			return fmt.Errorf("%w: %w", locker.ErrRefused, err)
		case !mayRetry, ctx.Err() != nil, number == errLockWait && wasChecking:
			return err
		}
	}
}

func (p *pinnedConn) connect(ctx context.Context) (err error) {
	if p.conn != nil {
		return nil
	}
	p.conn, err = p.pool.Conn(ctx)
	if err != nil {
		if errors.Is(err, mysql.ErrNoTLS) || err.Error() == "sql: database is closed" { // the latter is not exported
			return fmt.Errorf("%w: %w", locker.ErrRefused, err)
		}
		return err
	}
	for _, statement := range p.setUp {
		if _, err := p.conn.ExecContext(ctx, statement); err != nil {
			p.close()
			return err
		}
	}
	return nil
}

// useDatabase moves the pinnedConn to that of a qualified table, since MySQL wants a
// default for an UPDATE with JSON_TABLE. It must not be called until Guard's
// table has been made, which belongs in the user's default.
func (p *pinnedConn) useDatabase(ctx context.Context) error {
	database, _, qualified := strings.Cut(p.tables.claims, "`.`")
	if !qualified {
		return nil
	}
	use := "USE " + database + "`"
	p.setUp = append(slices.Clip(p.setUp), use)
	return p.do(ctx, func(c conn) error { return c.exec(ctx, use) })
}

// close really closes the connection. sql.Conn.Close would return it to the pool, with
// its settings changed and its wake locks held.
func (p *pinnedConn) close() {
	if p.conn != nil {
		_ = p.conn.Raw(func(any) error { return driver.ErrBadConn })
		p.conn = nil
	}
}

func (c conn) exec(ctx context.Context, statement string) error {
	_, err := c.write(ctx, statement)
	return err
}

// write runs a statement again if it was a deadlock's victim. Rows are taken in
// key order, but gaps cannot be.
func (c conn) write(ctx context.Context, statement string) (sql.Result, error) {
	for {
		result, err := c.ExecContext(ctx, statement)
		if number := serverError(err); number != errDeadlock && number != errRowChanged {
			return result, err
		}
	}
}

// each workerConn scan for each row of a query.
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
