// Package asynqtest runs asynq workers on a real Redis, with their locks on each store.
package asynqtest

import (
	"flag"
	"os"
	"sync"
	"testing"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/integration_test/setups"
)

// The tests share one server of each kind, started when first needed.
var (
	scope servers.Scope

	queueRedis = sync.OnceValue(func() *servers.Redis { return servers.StartRedis(&scope, servers.RedisOptions{}) })
	onRedis    = sync.OnceValue(func() setups.Spec { return setups.OfRedis(queueRedis()) })
	onMySQL    = sync.OnceValue(func() setups.Spec {
		return setups.OfMySQL(&scope, servers.StartMySQL(&scope, servers.MySQLOptions{}))
	})
	onZooKeeper = sync.OnceValue(func() setups.Spec {
		return setups.OfZooKeeper(servers.StartZooKeeper(&scope, servers.ZooKeeperOptions{}))
	})
)

func TestMain(m *testing.M) {
	defer scope.Close()
	if orders := os.Getenv(workerEnv); orders != "" {
		runWorker(orders)
		return
	}
	// The tests mostly wait. A -parallel on the command line still wins.
	if err := flag.Set("test.parallel", "12"); err != nil {
		scope.Fatalf("%v", err)
	}
	m.Run()
}

// running bounds the fleets at work, which would otherwise all start at once and
// starve the proxies that run in this process.
var running = make(chan struct{}, 8)

func onEachStore(t *testing.T, test func(*testing.T, *fleet)) {
	t.Parallel()
	for name, spec := range map[string]func() setups.Spec{"redis": onRedis, "mysql": onMySQL, "zookeeper": onZooKeeper} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			running <- struct{}{}
			t.Cleanup(func() { <-running })
			test(t, newFleet(t, spec()))
		})
	}
}
