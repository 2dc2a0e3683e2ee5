// Package scheduletest runs schedules in several processes, with the locks on
// each real store. What needs a false clock is tested in package schedule.
package scheduletest

import (
	"crypto/rand"
	"flag"
	"fmt"
	"log"
	"os"
	"sync"
	"testing"

	"github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/internal/storeurl"
	"github.com/joblock/joblock/locker"
)

var (
	queues    *servers.Redis // asynq's, and the journals
	storeURLs map[string]string
	stores    = []string{"redis", "mysql", "zookeeper"}
)

func TestMain(m *testing.M) {
	if encoded := os.Getenv(configVariable); encoded != "" {
		if err := runReplica(encoded); err != nil {
			log.Fatal(err)
		}
		return
	}
	// The tests mostly wait for the clock, so more can run at once than there are cores.
	if err := flag.Set("test.parallel", "9"); err != nil {
		log.Fatal(err)
	}
	var scope servers.Scope
	defer scope.Close()
	var zookeeper *servers.ZooKeeper
	var starting sync.WaitGroup
	starting.Go(func() { zookeeper = servers.StartZooKeeper(&scope, servers.ZooKeeperOptions{}) })
	queues = servers.StartRedis(&scope, servers.RedisOptions{})
	locks := servers.StartRedis(&scope, servers.RedisOptions{})
	db, err := mysql.ParseDSN(servers.StartMySQL(&scope, servers.MySQLOptions{}).NewDatabase(&scope).DSN)
	starting.Wait()
	if err != nil {
		scope.Fatalf("%v", err)
	}
	storeURLs = map[string]string{
		"redis":     "redis://" + locks.Addr + "?disposable=true",
		"mysql":     fmt.Sprintf("mysql://%s@%s/%s", db.User, db.Addr, db.DBName),
		"zookeeper": "zk://" + zookeeper.Addr,
	}
	m.Run()
}

func onEachStore(t *testing.T, test func(t *testing.T, url string)) {
	t.Parallel()
	for _, store := range stores {
		t.Run(store, func(t *testing.T) {
			t.Parallel()
			test(t, storeURLs[store])
		})
	}
}

func openLocker(tb testing.TB, url string) *locker.Locker {
	location, err := storeurl.Parse(url)
	require.NoError(tb, err)
	store, closeClient, err := location.Open()
	require.NoError(tb, err)
	tb.Cleanup(func() { require.NoError(tb, closeClient()) })
	locks, err := locker.Open(tb.Context(), store)
	require.NoError(tb, err)
	tb.Cleanup(func() { require.NoError(tb, locks.Close()) })
	return locks
}

func freshName() string { return "job-" + rand.Text() }
