// Package asynqtest runs asynq workers on a real Redis, with their locks on each store.
package asynqtest

import (
	"context"
	"flag"
	"net"
	"os"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/integration_test/setups"
)

// The tests share one server of each kind, started when first needed.
var (
	scope servers.Scope

	queueRedis = sync.OnceValue(func() *servers.Redis { return servers.StartRedis(&scope, servers.RedisOptions{}) })
	onRedis    = sync.OnceValue(func() setups.Spec { return setups.OfRedis(queueRedis()) })
	onCluster  = sync.OnceValue(func() setups.Spec {
		cluster := servers.StartCluster(&scope, servers.FailoverOptions{FailAfter: time.Minute})
		spec := setups.OfCluster(cluster)
		spec.Dial = func(ctx context.Context, network, addr string) (net.Conn, error) { // past the proxies that the nodes announce
			if i := slices.IndexFunc(cluster.Nodes, func(n *servers.RedisNode) bool { return n.Addr == addr }); i >= 0 {
				addr = cluster.Nodes[i].Admin.Options().Addr
			}
			return (&net.Dialer{}).DialContext(ctx, network, addr)
		}
		return spec
	})
	onMySQL = sync.OnceValue(func() setups.Spec {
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
	// This process has every worker and proxy. With a thread a core, a busy machine would starve it.
	runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0), cap(running)))
	// The tests mostly wait. A -parallel on the command line still wins.
	if err := flag.Set("test.parallel", "12"); err != nil {
		scope.Fatalf("%v", err)
	}
	m.Run()
}

// running bounds the fleets at work, which would otherwise all start at once and
// starve the proxies that run in this process.
var running = make(chan struct{}, 8)

// A layout is where a fleet has its queue and its locks.
type layout struct{ queue, locks func() setups.Spec }

// onEachRedis has the queue and the locks on one server, and then on a Cluster.
func onEachRedis(t *testing.T, test func(*testing.T, *fleet)) {
	onEach(t, test, map[string]layout{"redis": {onRedis, onRedis}, "cluster": {onCluster, onCluster}})
}

func onEachStore(t *testing.T, test func(*testing.T, *fleet)) {
	onEach(t, test, map[string]layout{
		"redis": {onRedis, onRedis}, "cluster": {onCluster, onCluster}, "mysql": {onRedis, onMySQL}, "zookeeper": {onRedis, onZooKeeper},
	})
}

func onEach(t *testing.T, test func(*testing.T, *fleet), layouts map[string]layout) {
	t.Parallel()
	for name, l := range layouts {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			running <- struct{}{}
			t.Cleanup(func() { <-running })
			test(t, newFleetOn(t, l.queue(), l.locks()))
		})
	}
}
