package gormlock

import (
	"context"
	"database/sql"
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
	errSyntax      = 1064
	errTableDenied = 1142
	errNoTable     = 1146
	errLockWait    = 1205
	errDeadlock    = 1213
	errOverflow    = 1690 // see onlyOnPrimary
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

// idleSeconds is our wait_timeout, and nobody else's. A pinnedConn is never idle for
// long, so it ends only the connections of lost processes.
const idleSeconds = "67"

var errTableLocked = errors.New("another connection has locked the lock table or its rows; " +
	"if that is mysqldump, give it --single-transaction")

// Whatever the user's DSN and the server's defaults say, each statement must
// commit by itself, see only what is committed, and return all its rows.
var setUpConn = []string{
	"ROLLBACK AND NO CHAIN NO RELEASE",
	"SET SESSION autocommit = 1, sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', sql_safe_updates = 0, " +
		"sql_select_limit = 18446744073709551615, sql_big_selects = 1, innodb_lock_wait_timeout = 1, lock_wait_timeout = 1, wait_timeout = " + idleSeconds,
	"SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ",
}

// A pinnedConn is one connection, which is replaced when it breaks. No transaction
// spans its statements, so a process that freezes or is cut off leaves no row locked.
type pinnedConn struct {
	tables
	pool   *sql.DB
	epochs *epochs
	inUse  chan struct{} // a mutex that a context can give up on

	setUp  []string // the statements for a new connection
	conn   *sql.Conn
	server server
	epoch  *epoch // nil until checkEpoch has run on this connection
	locked lockedRows
}

// A conn is a pinnedConn's connection during one call of do.
type conn struct {
	*sql.Conn
	*pinnedConn
}

func newPinnedConn(pool *sql.DB, t tables, e *epochs) *pinnedConn {
	return &pinnedConn{pool: pool, tables: t, epochs: e, setUp: setUpConn, inUse: make(chan struct{}, 1)}
}

// do runs fn, which must be safe to repeat: it is called again if a kept
// connection proves dead, or to get round a locked row.
func (p *pinnedConn) do(ctx context.Context, fn func(conn) error) error {
	select {
	case p.inUse <- struct{}{}:
		defer func() { <-p.inUse }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if p.epoch != nil && p.epoch.server != p.epochs.known().server { // the other connection has found a new primary
		p.close()
	}
	wasLocked := false
	for mayRetry := p.conn != nil; ; mayRetry = false {
		wasChecking := p.locked.isChecking()
		err := p.connect(ctx)
		if err == nil {
			err = fn(conn{p.conn, p})
		}
		if err == nil {
			return nil
		}
		number, timedOut := serverError(err), errors.Is(err, context.DeadlineExceeded)
		if number == errLockWait || timedOut {
			p.locked.startChecking()
		}
		// A connection keeps the rights that it began with, and its server may
		// have turned read-only while the address leads to a new primary.
		if number != errLockWait {
			p.close()
		}
		wasLocked = number == errLockWait || wasLocked && timedOut
		if wasLocked {
			err = fmt.Errorf("%w: %w", errTableLocked, err)
		}
		if number == errOverflow {
			err = errNotPrimary
		}
		switch {
		case errors.Is(err, locker.ErrRefused):
			return err
		case number == errNoTable:
			return p.howToCreate(err)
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
	if errors.Is(err, mysql.ErrNoTLS) {
		return fmt.Errorf("%w: %w", locker.ErrRefused, err)
	} else if err != nil {
		return err
	}
	for _, statement := range p.setUp {
		if _, err := p.conn.ExecContext(ctx, statement); err != nil {
			p.close()
			return err
		}
	}
	p.server, err = conn{p.conn, p}.identify(ctx)
	if err != nil {
		p.close()
	}
	return err
}

// useDatabase moves the pinnedConn to that of a qualified table, since MySQL wants a
// default for an UPDATE with JSON_TABLE. It must not be called until Guard's
// table has been made, which belongs in the user's default.
func (p *pinnedConn) useDatabase(ctx context.Context) error {
	database, _, qualified := strings.Cut(p.claims, "`.`")
	if !qualified {
		return nil
	}
	use := "USE " + database + "`"
	p.setUp = append(slices.Clip(p.setUp), use)
	return p.do(ctx, func(c conn) error { return c.exec(ctx, use) })
}

func (p *pinnedConn) close() {
	if p.conn != nil {
		_ = p.conn.Close() // its pool keeps none
		p.conn, p.epoch = nil, nil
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

// each runs scan for each row of a query.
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
