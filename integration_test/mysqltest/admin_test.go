package mysqltest

import (
	"crypto/rand"
	"database/sql"
	"fmt"

	"github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/require"
)

func (s *fixture) exec(statement string, args ...any) {
	s.Helper()
	_, err := s.adminDB.ExecContext(s.ctx, statement, args...)
	require.NoError(s, err)
}

func (s *fixture) admin(statement string, args ...any) {
	s.Helper()
	_, err := s.server.Admin.ExecContext(s.ctx, statement, args...)
	require.NoError(s, err)
}

// table returns a query's rows, each by the names of its columns. NULL is "".
func (s *fixture) table(db *sql.DB, query string, args ...any) (table []map[string]string) {
	s.Helper()
	rows, err := db.QueryContext(s.ctx, query, args...)
	require.NoError(s, err)
	defer func() { _ = rows.Close() }()
	columns, err := rows.Columns()
	require.NoError(s, err)
	for rows.Next() {
		cells := make([]any, len(columns))
		for i := range cells {
			cells[i] = new(sql.NullString)
		}
		require.NoError(s, rows.Scan(cells...))
		row := map[string]string{}
		for i, column := range columns {
			row[column] = cells[i].(*sql.NullString).String
		}
		table = append(table, row)
	}
	require.NoError(s, rows.Err())
	return table
}

func (s *fixture) number(query string, args ...any) (n int64) {
	s.Helper()
	require.NoError(s, s.adminDB.QueryRowContext(s.ctx, query, args...).Scan(&n))
	return n
}

func (s *fixture) tables() (names []string) {
	for _, row := range s.table(s.adminDB, "SELECT table_name AS name FROM information_schema.tables WHERE table_schema = DATABASE()") {
		names = append(names, row["name"])
	}
	return names
}

func (s *fixture) awaitInLine(n int) {
	s.Helper()
	s.until(fmt.Sprintf("%d claims are in line", n), func() bool {
		return s.number("SELECT COUNT(*) FROM joblock WHERE max_holders > 0") == int64(n)
	})
}

// awaitRenewal returns once each claim on key has been renewed.
func (s *fixture) awaitRenewal(key string) {
	s.Helper()
	const expiry = "SELECT TIMESTAMPDIFF(MICROSECOND, '2020-01-01', %s(expires)) FROM joblock WHERE lock_key = ? AND max_holders > 0"
	before := s.number(fmt.Sprintf(expiry, "MAX"), key)
	s.until("the claims are renewed", func() bool { return s.number(fmt.Sprintf(expiry, "MIN"), key) > before })
}

// running counts the connections to the fixture's database that are in a statement like this.
func (s *fixture) running(like string) int {
	return len(s.table(s.server.Admin, "SELECT id FROM information_schema.processlist WHERE db = ? AND info LIKE ?", s.spec.Database, like))
}

// begin opens a transaction that has run the statement.
func (s *fixture) begin(statement string, args ...any) *sql.Tx {
	s.Helper()
	tx, err := s.adminDB.BeginTx(s.ctx, nil)
	require.NoError(s, err)
	s.Cleanup(func() { _ = tx.Rollback() })
	_, err = tx.ExecContext(s.ctx, statement, args...)
	require.NoError(s, err)
	return tx
}

// user creates an account with no rights.
func (s *fixture) user() *mysql.Config {
	cfg := s.config()
	cfg.User, cfg.Passwd = "u"+rand.Text()[:10], rand.Text()
	s.admin("CREATE USER ?@'%' IDENTIFIED BY ?", cfg.User, cfg.Passwd)
	return cfg
}

func (s *fixture) grant(user *mysql.Config, rights, table string) {
	s.admin(fmt.Sprintf("GRANT %s ON %s.%s TO ?@'%%'", rights, s.spec.Database, table), user.User)
}
