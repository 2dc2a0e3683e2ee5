package gormlock

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"gorm.io/gorm"

	"github.com/joblock/joblock/locker"
)

const (
	format      = 1
	marksSuffix = "_marks"
	jobsSuffix  = "_jobs"
	fencesTable = "joblock_fences"
	maxNameLen  = 64

	// AutoMigrate fails when replicas run it at once; these do not.
	createClaims = "CREATE TABLE IF NOT EXISTS %s (lock_key VARBINARY(1024) NOT NULL, claim VARBINARY(40) NOT NULL, " +
		"fence BIGINT NOT NULL, max_holders SMALLINT NOT NULL, holder VARBINARY(255) NOT NULL, " +
		"since DATETIME(6) NOT NULL, expires DATETIME(6) NOT NULL, revoked TINYINT(1) NOT NULL DEFAULT 0, " +
		"PRIMARY KEY (lock_key, claim))" + tableOptions
	createMarks = "CREATE TABLE IF NOT EXISTS %s (lock_key VARBINARY(1024) NOT NULL PRIMARY KEY, " +
		"tick BIGINT NOT NULL)" + tableOptions
	createJobs = "CREATE TABLE IF NOT EXISTS %s (lock_key VARBINARY(1024) NOT NULL PRIMARY KEY, version BIGINT NOT NULL, " +
		"keep_until BIGINT NOT NULL, data BLOB NOT NULL, KEY keep_until (keep_until))" + tableOptions
	createFences = "CREATE TABLE IF NOT EXISTS %s (lock_key VARBINARY(1024) NOT NULL PRIMARY KEY, " +
		"kind VARBINARY(64) NOT NULL, fence BIGINT NOT NULL)" + tableOptions
	tableOptions = " ENGINE=InnoDB ROW_FORMAT=DYNAMIC"

	// JSON_TABLE is the newest feature that we use.
	probeVersion = "SELECT 1 FROM JSON_TABLE('[]','$[*]' COLUMNS(k INT PATH '$')) j"
	probeTable   = "SELECT 1 FROM %s LIMIT 0"
	probeClaims  = "SELECT lock_key,claim,fence,max_holders,holder,since,expires,revoked FROM %s LIMIT 0"
	selectFormat = "SELECT tick FROM %s WHERE lock_key = ''"
	insertFormat = "INSERT INTO %s (lock_key, tick) VALUES ('', %s) ON DUPLICATE KEY UPDATE tick=tick"
	probeFencing = "SELECT LAST_INSERT_ID(7) = LAST_INSERT_ID()"
)

// tables are quoted names.
type tables struct{ claims, marks, jobs string }

func newTables(name string) (tables, error) {
	parts := strings.Split(name, ".")
	table := parts[len(parts)-1]
	if len(parts) > 2 || parts[0] == "" || table == "" || utf8.RuneCountInString(table+marksSuffix) > maxNameLen {
		return tables{}, fmt.Errorf("WithTable(%q): want table or database.table, with 1 to %d characters in the table's name", name, maxNameLen-len(marksSuffix))
	}
	quote := strings.NewReplacer("`", "``", ".", "`.`").Replace
	return tables{claims: "`" + quote(name) + "`", marks: "`" + quote(name+marksSuffix) + "`", jobs: "`" + quote(name+jobsSuffix) + "`"}, nil
}

func (t tables) howToCreate(err error) error {
	statements := fmt.Sprintf(createClaims+"; "+createMarks+"; "+createJobs+"; "+createFences, t.claims, t.marks, t.jobs, fencesTable)
	return fmt.Errorf("%w: %w; to create the tables, run: %s", locker.ErrRefused, err, statements)
}

// Migrate creates the lock table, those of marks and jobs, and [Guard]'s, if they are
// missing. [locker.Open] does it too; call it yourself to use Guard with another
// store. It commits no transaction of db's, and replicas may call it at once.
// After an error some of the tables may exist.
func Migrate(db *gorm.DB, opts ...Option) error {
	pools, tables, err := New(db, opts...).resolve()
	if err == nil {
		ctx := cmp.Or(db.Statement.Context, context.Background())
		defer pools.close()
		pinned := newPinnedConn(pools.pinned, tables, nil)
		defer pinned.close()
		err = pinned.do(ctx, func(c conn) error {
			if err := c.prepareSchema(ctx, true); err != nil {
				return err
			}
			if err := c.create(ctx, createJobs, c.jobs); err != nil {
				return err
			}
			return c.create(ctx, createFences, fencesTable)
		})
	}
	if err != nil {
		return fmt.Errorf("joblock: migrate: %w", err)
	}
	return nil
}

// create needs the right to create the table only if it is missing.
func (c conn) create(ctx context.Context, statement, table string) error {
	err := c.exec(ctx, fmt.Sprintf(probeTable, table))
	if number := serverError(err); number == 0 || number == errLockWait {
		return err
	}
	if err := c.exec(ctx, "SELECT "+c.server.onPrimary); err != nil {
		return err
	}
	err = c.exec(ctx, fmt.Sprintf(statement, table))
	for serverError(err) == errLockWait { // another replica is creating it
		err = c.exec(ctx, fmt.Sprintf(statement, table))
	}
	if serverError(err) != 0 {
		return c.howToCreate(err)
	}
	return err
}

// prepareSchema reads the format before it touches the lock table, which
// another format may lay out differently.
func (c conn) prepareSchema(ctx context.Context, migrate bool) error {
	err := c.exec(ctx, probeVersion)
	if serverError(err) == errSyntax {
		return fmt.Errorf("%w: the server's version is %s, and joblock needs MySQL 8.0 or MariaDB 10.6, for JSON_TABLE", locker.ErrRefused, c.server.version)
	}
	if serverError(err) != 0 { // such as no default database
		err = nil
	}
	if err == nil && migrate {
		err = c.create(ctx, createMarks, c.marks)
	}
	if err == nil {
		err = c.checkFormat(ctx)
	}
	if errors.Is(err, sql.ErrNoRows) {
		err = c.exec(ctx, fmt.Sprintf(insertFormat, c.marks, c.ifPrimary(fmt.Sprint(format))))
	}
	if err == nil && migrate {
		err = c.create(ctx, createClaims, c.claims)
	}
	if err == nil {
		err = c.exec(ctx, fmt.Sprintf(probeClaims, c.claims))
	}
	// This is also said of a missing table, to a user with rights on single tables.
	if serverError(err) == errTableDenied && !errors.Is(err, locker.ErrRefused) {
		return c.howToCreate(err)
	}
	return err
}

// checkFormat returns sql.ErrNoRows if none is recorded.
func (c conn) checkFormat(ctx context.Context) error {
	var stored int64
	err := c.QueryRowContext(ctx, fmt.Sprintf(selectFormat, c.marks)).Scan(&stored)
	if err == nil && stored != format {
		return fmt.Errorf("%w: the locks are stored in format %d, and this release reads format %d", locker.ErrRefused, stored, format)
	}
	return err
}

func (c conn) checkFormatIfAny(ctx context.Context) error {
	err := c.checkFormat(ctx)
	if errors.Is(err, sql.ErrNoRows) || serverError(err) == errNoTable {
		return nil
	}
	return err
}

// checkFencing refuses a proxy that answers LAST_INSERT_ID() by itself, through
// which claims would get the wrong places in line.
func (c conn) checkFencing(ctx context.Context) error {
	var works bool
	if err := c.QueryRowContext(ctx, probeFencing).Scan(&works); err != nil || works {
		return err
	}
	return fmt.Errorf("%w: LAST_INSERT_ID(expr) does not take effect within its statement; connect to MySQL without the proxy", locker.ErrRefused)
}
