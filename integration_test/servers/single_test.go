package servers_test

import (
	"crypto/tls"
	"database/sql"
	"net"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/servers"
)

const awkwardPassword = `--p "a'ss\ wörd@/#`

// timed logs how long a set-up took to start.
func timed[O, S any](t *testing.T, start func(servers.TB, O) S, opts O) S {
	t.Helper()
	began := time.Now()
	s := start(t, opts)
	t.Logf("started in %v", time.Since(began).Round(time.Millisecond))
	return s
}

func closeAtEnd[C interface{ Close() error }](t *testing.T, c C) C {
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func TestRedisKeepsOnlyWhatWasSaved(t *testing.T) {
	t.Parallel()
	r, ctx := timed(t, servers.StartRedis, servers.RedisOptions{}), t.Context()
	require.NoError(t, r.Admin.Set(ctx, "saved", 1, 0).Err())
	require.NoError(t, r.Admin.Save(ctx).Err())
	require.NoError(t, r.Admin.Set(ctx, "unsaved", 1, 0).Err())
	r.Stop()
	require.NoError(t, r.Wait())
	r.Start()
	require.Equal(t, []string{"saved"}, r.Admin.Keys(ctx, "*").Val())
}

func TestRedisEnforcesTLSAndACL(t *testing.T) {
	t.Parallel()
	r := servers.StartRedis(t, servers.RedisOptions{TLS: true, User: "app", Password: awkwardPassword, ACL: "~* +@all -info"})
	user, ctx := closeAtEnd(t, redis.NewClient(r.Options())), t.Context()
	require.NoError(t, user.Set(ctx, "k", 1, 0).Err())
	require.ErrorContains(t, user.Info(ctx).Err(), "NOPERM")
	require.NoError(t, r.Admin.Info(ctx).Err())

	anonymous := closeAtEnd(t, redis.NewClient(&redis.Options{Addr: r.Addr, TLSConfig: r.TLS.ClientConfig()}))
	require.ErrorContains(t, anonymous.Get(ctx, "k").Err(), "NOAUTH")
}

func openSQL(t *testing.T, dsn string) *sql.DB {
	db, err := sql.Open("mysql", dsn)
	require.NoError(t, err)
	return closeAtEnd(t, db)
}

func TestMySQLKeepsCommitsThroughAKill(t *testing.T) {
	t.Parallel()
	m := timed(t, servers.StartMySQL, servers.MySQLOptions{})
	database := m.NewDatabase(t)
	require.NotEqual(t, database.Name, m.NewDatabase(t).Name)
	_, err := openSQL(t, database.DSN).Exec("CREATE TABLE t (n INT) SELECT 7 AS n")
	require.NoError(t, err)
	m.Kill()
	m.Start()

	proxy := servers.NewProxy(t, m.Addr)
	var n int
	var mariaDB bool
	row := openSQL(t, database.DSNAt(proxy.Addr)).QueryRow("SELECT n, VERSION() LIKE '%MariaDB%' FROM t")
	require.NoError(t, row.Scan(&n, &mariaDB))
	require.Equal(t, 7, n)
	require.Equal(t, mariaDB, m.IsMariaDB)
	require.Positive(t, proxy.Traffic().Carried)
}

func TestMySQLEnforcesTLSAndPassword(t *testing.T) {
	t.Parallel()
	m := timed(t, servers.StartMySQL, servers.MySQLOptions{TLS: true, Password: awkwardPassword})
	require.NoError(t, openSQL(t, m.NewDatabase(t).DSN).Ping())
	require.Error(t, openSQL(t, servers.MySQLUser+":"+awkwardPassword+"@tcp("+m.Addr+")/").Ping())
	require.ErrorContains(t, openSQL(t, servers.MySQLUser+":wrong@tcp("+m.Addr+")/?tls=skip-verify").Ping(), "Access denied")
}

type silent struct{}

func (silent) Printf(string, ...any) {}

func connectZK(t *testing.T, z *servers.ZooKeeper) *zk.Conn {
	dial := net.DialTimeout
	if z.TLS != nil {
		dial = func(network, addr string, timeout time.Duration) (net.Conn, error) {
			return tls.DialWithDialer(&net.Dialer{Timeout: timeout}, network, addr, z.TLS.ClientConfig())
		}
	}
	conn, _, err := zk.Connect([]string{z.Addr}, 30*time.Second, zk.WithLogger(silent{}), zk.WithDialer(dial))
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	return conn
}

func createNode(conn *zk.Conn, path string) error {
	_, err := conn.Create(path, nil, 0, zk.WorldACL(zk.PermAll))
	return err
}

func TestZooKeeperKeepsNodesThroughAKill(t *testing.T) {
	t.Parallel()
	z := timed(t, servers.StartZooKeeper, servers.ZooKeeperOptions{})
	require.Contains(t, z.FourLetter("conf"), "maxSessionTimeout=60000")
	require.NoError(t, createNode(connectZK(t, z), "/kept"))
	z.Kill()
	z.Start()
	_, _, _, err := connectZK(t, z).GetW("/kept")
	require.NoError(t, err)
	require.Equal(t, "1", z.Mntr()["zk_watch_count"])
}

func TestZooKeeperServesTLSAtItsDefaultTick(t *testing.T) {
	t.Parallel()
	z := timed(t, servers.StartZooKeeper, servers.ZooKeeperOptions{TLS: true, TickTime: servers.ZooKeeperDefaultTick})
	require.Contains(t, z.FourLetter("conf"), "minSessionTimeout=4000")
	require.NoError(t, createNode(connectZK(t, z), "/secure"))
}
