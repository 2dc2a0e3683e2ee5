// Package conformance runs the suite that every store must pass on each set-up
// that users run.
package conformance

import (
	"testing"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/integration_test/setups"
	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/locker/lockertest"
)

const password = "pa55 w@rd/:"

func conform(t *testing.T, spec setups.Spec) {
	lockertest.Run(t, func(t *testing.T) locker.Store { return spec.Fresh().Store(t) })
	if spec.CAFile != "" { // a Spec with its own Dial has no TLS
		return
	}
	lockertest.RunLateTry(t, func(t *testing.T, dial lockertest.DialFunc) locker.Store {
		spec.Dial = dial
		return spec.Fresh().Store(t)
	})
}

func TestRedis(t *testing.T) {
	conform(t, setups.OfRedis(servers.StartRedis(t, servers.RedisOptions{})))
}

func TestRedisWithPasswordAndTLS(t *testing.T) {
	conform(t, setups.OfRedis(servers.StartRedis(t, servers.RedisOptions{User: "worker", Password: password, TLS: true})))
}

func TestRedisSentinel(t *testing.T) {
	conform(t, setups.OfSentinel(servers.StartSentinel(t, servers.FailoverOptions{Password: password})))
}

func TestRedisCluster(t *testing.T) {
	conform(t, setups.OfCluster(servers.StartCluster(t, servers.FailoverOptions{Password: password})))
}

// Each Locker keeps two connections, and the properties run side by side.
var manyConnections = []string{"--max-connections=1000"}

func TestMySQL(t *testing.T) {
	conform(t, setups.OfMySQL(t, servers.StartMySQL(t, servers.MySQLOptions{Args: manyConnections})))
}

func TestMySQLWithPasswordAndTLS(t *testing.T) {
	conform(t, setups.OfMySQL(t, servers.StartMySQL(t, servers.MySQLOptions{Password: password, TLS: true, Args: manyConnections})))
}

func TestZooKeeper(t *testing.T) {
	conform(t, setups.OfZooKeeper(servers.StartZooKeeper(t, servers.ZooKeeperOptions{})))
}

func TestZooKeeperWithPasswordAndTLS(t *testing.T) {
	spec := setups.OfZooKeeper(servers.StartZooKeeper(t, servers.ZooKeeperOptions{TLS: true}))
	spec.User, spec.Password = "worker", password
	conform(t, spec)
}

func TestZooKeeperEnsembleAtTheDefaultTick(t *testing.T) {
	conform(t, setups.OfZooKeeper(servers.StartEnsemble(t, servers.ZooKeeperOptions{TickTime: servers.ZooKeeperDefaultTick}).Nodes...))
}
