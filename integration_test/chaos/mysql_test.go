package chaos

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/integration_test/setups"
)

const errNoSuchConnection = 1094

// unsyncedMySQL hands each commit to the kernel and does not wait for the disk.
// No fault here takes the kernel down, so none loses a commit.
var unsyncedMySQL = servers.MySQLOptions{Args: []string{"--innodb-flush-log-at-trx-commit=2", "--sync-binlog=0", "--innodb-flush-method=fsync"}}

func startMySQL(t *testing.T) setup {
	m := servers.StartMySQL(t, unsyncedMySQL)
	spec := setups.OfMySQL(t, m)
	address := servers.NewProxy(t, m.Addr)
	spec.Addrs = []string{address.Addr}
	serverID := 1
	exec := func(statement string) {
		_, err := m.Admin.Exec(statement)
		if server, ok := errors.AsType[*mysql.MySQLError](err); !ok || server.Number != errNoSuchConnection {
			require.NoError(t, err)
		}
	}
	column := func(query string, args ...any) (values []string, err error) {
		rows, err := m.Admin.Query(query, args...)
		if err != nil {
			return nil, err
		}
		for rows.Next() && err == nil {
			values = append(values, "")
			err = rows.Scan(&values[len(values)-1])
		}
		return values, errors.Join(err, rows.Err(), rows.Close())
	}
	const connections = "SELECT id FROM information_schema.processlist WHERE user=?"

	return setup{
		spec: spec, ttl: time.Second, keepsFor: time.Minute,
		faults: []fault{
			timedFault("server killed", func(*worker) func() { return kill(m.Process) }).asMajor(),
			untimedFault("failover, the last commits lost", func() {
				serverID++
				old := m
				m = old.StartCopy(t, serverID)
				address.MoveTo(m.Addr)
				old.Discard(t)
			}).asForgetful().asMajor(),
			timedFault("server paused", func(*worker) func() { return pause(m.Process) }),
			timedFault("server read-only", func(*worker) func() {
				exec("SET GLOBAL read_only=ON")
				return func() { exec("SET GLOBAL read_only=OFF") }
			}),
			untimedFault("server kills connections", func() {
				ids, err := column(connections, servers.MySQLUser)
				require.NoError(t, err)
				for _, id := range ids {
					exec("KILL " + id)
				}
			}),
		},
		waitHealthy: func() {},
		noWatches: func() error {
			waiting, err := column(connections+" AND state='User lock'", servers.MySQLUser)
			if err == nil && len(waiting) > 0 {
				err = fmt.Errorf("the connections %v wait in GET_LOCK", waiting)
			}
			return err
		},
		leftovers: func(all bool) ([]string, error) {
			return column("SELECT CONCAT(lock_key,' ',claim) FROM "+spec.Database+"."+spec.Namespace+" WHERE lock_key<>'' AND (? OR max_holders>0)", all)
		},
	}
}
