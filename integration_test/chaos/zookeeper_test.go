package chaos

import (
	"fmt"
	"io"
	"log"
	"slices"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/integration_test/setups"
)

const fastTick = 200 * time.Millisecond

// unsyncedZooKeeper leaves its log to the kernel, as unsyncedMySQL does.
func unsyncedZooKeeper(tick time.Duration) servers.ZooKeeperOptions {
	return servers.ZooKeeperOptions{TickTime: tick, Config: []string{"forceSync=no"}}
}

func zooKeeperSetup(tick, ttl time.Duration, nodes ...*servers.ZooKeeper) setup {
	spec := setups.OfZooKeeper(nodes...)
	return setup{
		spec: spec, ttl: ttl, lateBy: tick,
		waitHealthy: func() {},
		noWatches: func() error {
			for _, z := range nodes {
				if figures := z.Mntr(); figures["zk_watch_count"] != "0" || figures["zk_ephemerals_count"] != "0" {
					return fmt.Errorf("%s has %s watches and %s ephemeral nodes\n%s",
						z.Addr, figures["zk_watch_count"], figures["zk_ephemerals_count"], z.FourLetter("wchp"))
				}
			}
			return nil
		},
		leftovers: func(bool) ([]string, error) {
			conn, _, err := zk.Connect(spec.Addrs, ttl, zk.WithLogger(log.New(io.Discard, "", 0)))
			if err != nil {
				return nil, err
			}
			defer conn.Close()
			keys, _, err := conn.Children("/" + spec.Namespace + "/locks")
			return keys, err
		},
	}
}

func startZooKeeper(t *testing.T) setup {
	z := servers.StartZooKeeper(t, unsyncedZooKeeper(fastTick))
	s := zooKeeperSetup(fastTick, 2*time.Second, z)
	s.faults = []fault{
		timedFault("server killed", func(*worker) func() { return kill(z.Process) }).asMajor(),
		timedFault("server paused", func(*worker) func() { return pause(z.Process) }),
	}
	return s
}

func startEnsemble(t *testing.T, tick, ttl time.Duration) setup {
	e := servers.StartEnsemble(t, unsyncedZooKeeper(tick))
	s := zooKeeperSetup(tick, ttl, e.Nodes...)
	s.waitHealthy = e.WaitHealthy
	follower := func() *servers.ZooKeeper { return e.Nodes[(slices.Index(e.Nodes, e.Leader())+1)%len(e.Nodes)] }
	for _, way := range []struct {
		name  string
		begin func(*servers.ZooKeeper) (heal func())
	}{
		{"killed", func(z *servers.ZooKeeper) func() { return kill(z.Process) }},
		{"paused", func(z *servers.ZooKeeper) func() { return pause(z.Process) }},
		{"isolated", func(z *servers.ZooKeeper) func() {
			e.Isolate(z)
			return func() { e.Heal(z) }
		}},
	} {
		failover := untimedFault("failover, leader "+way.name, func() {
			heal := way.begin(e.Leader())
			e.Leader() // waits for the election
			heal()
		})
		// A silent leader is given up after five ticks, which at the default is too long for the short run.
		failover.major = way.name == "killed" || tick == fastTick
		s.faults = append(s.faults, failover, timedFault("follower "+way.name, func(*worker) func() { return way.begin(follower()) }))
	}
	return s
}
