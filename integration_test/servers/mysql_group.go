package servers

import (
	"database/sql"
	"fmt"
	"os"
	"slices"
	"strings"
)

// StartMySQLPair starts a primary and its asynchronous replica, both with these arguments.
func StartMySQLPair(tb TB, args ...string) (primary, replica *MySQL) {
	tb.Helper()
	start := func(id string) *MySQL {
		return StartMySQL(tb, MySQLOptions{Args: append([]string{"--log-bin=binlog", "--relay-log=relay", "--server-id=" + id}, args...)})
	}
	primary, replica = start("1"), start("2")
	primary.exec(tb, "CREATE USER replica@'%'")
	primary.exec(tb, "GRANT REPLICATION SLAVE ON *.* TO replica@'%'")
	file, position := primary.logPosition(tb)
	change := fmt.Sprintf("CHANGE MASTER TO MASTER_HOST='%s', MASTER_PORT=%s, MASTER_USER='replica', MASTER_LOG_FILE='%s', MASTER_LOG_POS=%s",
		loopback, strings.TrimPrefix(primary.Addr, loopback+":"), file, position)
	if !primary.IsMariaDB {
		change = strings.NewReplacer("CHANGE MASTER", "CHANGE REPLICATION SOURCE", "MASTER_", "SOURCE_").Replace(change)
	}
	replica.exec(tb, change)
	replica.exec(tb, "START REPLICA")
	return primary, replica
}

func (m *MySQL) exec(tb TB, statement string) {
	tb.Helper()
	_, err := m.Admin.Exec(statement)
	must(tb, statement, err)
}

// logPosition returns the end of the binary log.
func (m *MySQL) logPosition(tb TB) (file, position string) {
	tb.Helper()
	rows, err := m.Admin.Query("SHOW BINARY LOGS")
	must(tb, "list the binary logs", err)
	defer func() { _ = rows.Close() }()
	cells := []any{&file, &position}
	if !m.IsMariaDB {
		cells = append(cells, new(string)) // whether it is encrypted
	}
	for rows.Next() {
		must(tb, "read a binary log's size", rows.Scan(cells...))
	}
	must(tb, "list the binary logs", rows.Err())
	return file, position
}

// AwaitReplicated waits until this replica has applied all that the primary has
// committed, and fails if replication has stopped.
func (m *MySQL) AwaitReplicated(tb TB, primary *MySQL) {
	tb.Helper()
	file, position := primary.logPosition(tb)
	query := "SELECT SOURCE_POS_WAIT(?, " + position + ", 60)"
	if m.IsMariaDB {
		query = strings.Replace(query, "SOURCE", "MASTER", 1)
	}
	var events sql.NullInt64
	must(tb, "wait for the replica", m.Admin.QueryRow(query, file).Scan(&events))
	if !events.Valid || events.Int64 < 0 {
		tb.Fatalf("servers: replication has stopped\n%s", m.logTail())
	}
}

// StartCopy starts a server of another identity with the data that m has now, like a
// replica that gets nothing more. It takes a server ID that is not in use.
func (m *MySQL) StartCopy(tb TB, id int) *MySQL {
	tb.Helper()
	opts := m.opts
	opts.Args = append(slices.Clone(opts.Args), fmt.Sprint("--server-id=", id))
	return startMySQL(tb, opts, func(data string) error {
		m.Pause()
		defer m.Resume()
		return copyAsNewServer(data, os.DirFS(m.data))
	})
}

// Discard kills the server and deletes its data, which would otherwise stay until the test ends.
func (m *MySQL) Discard(tb TB) {
	tb.Helper()
	m.Kill()
	must(tb, "delete the data", os.RemoveAll(m.data))
}
