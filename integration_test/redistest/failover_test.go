package redistest

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/integration_test/setups"
	"github.com/joblock/joblock/locker"
)

// A group is a Sentinel set-up or a Cluster.
type group struct {
	*fixture
	members       []*servers.RedisNode
	primary       func() *servers.RedisNode
	replica       func() *servers.RedisNode
	isolate, heal func(*servers.RedisNode)
}

// starting bounds the set-ups that start at once. Polling them all would starve
// the proxies and the Lockers of other tests, which share this process.
var starting = make(chan struct{}, 3)

func inTurn[S any](t *testing.T, start func(servers.TB, servers.FailoverOptions) S, opts servers.FailoverOptions) S {
	starting <- struct{}{}
	defer func() { <-starting }()
	return start(t, opts)
}

func onEachGroup(t *testing.T, test func(group)) {
	t.Parallel()
	t.Run("Sentinel", func(t *testing.T) {
		t.Parallel()
		s := inTurn(t, servers.StartSentinel, servers.FailoverOptions{})
		r := newFixture(t, setups.OfSentinel(s)).inUse()
		test(group{r, slices.Concat(s.Nodes, s.Sentinels), s.Primary, s.Replica, s.Isolate, s.Heal})
	})
	t.Run("Cluster", func(t *testing.T) {
		t.Parallel()
		c := inTurn(t, servers.StartCluster, servers.FailoverOptions{})
		r := newFixture(t, setups.OfCluster(c)).inUse()
		primary := func() *servers.RedisNode { return c.Primary(r.hash) }
		test(group{r, c.Nodes, primary, func() *servers.RedisNode { return c.Partner(primary()) }, c.Isolate, c.Heal})
	})
}

// failOver strikes the primary under a holder and a waiter, and calls replaced
// once it has a successor. Whether the job survives depends on how long that takes.
func (g group) failOver(strike, replaced func(old *servers.RedisNode)) {
	holder, waiter, old := g.open(), g.open(), g.primary()
	lease := g.lock(holder, key)
	entered := g.succeed(lease, waiter)
	g.awaitLine(old.Redis, 1, 1)

	began := time.Now()
	strike(old)
	successor := g.primary()
	require.NotSame(g, old, successor)
	g.Logf("promoted after %v", time.Since(began))
	replaced(old)

	g.works(waiter)
	g.recovered(began)
	g.works(holder)
	g.until("both to subscribe to the successor", func() bool { return g.subscribers(successor.Redis) == 2 })
	g.Logf("the job survived: %v", lease.Unlock() == nil)
	entered()
}

func leaveAlone(*servers.RedisNode) {}

func TestWorkResumesAfterThePrimaryIsKilled(t *testing.T) {
	onEachGroup(t, func(g group) { g.failOver((*servers.RedisNode).Kill, leaveAlone) })
}

func TestWorkResumesWhileThePrimaryStaysFrozen(t *testing.T) {
	onEachGroup(t, func(g group) { g.failOver((*servers.RedisNode).Pause, leaveAlone) })
}

func TestWorkResumesAfterAReplacedPrimaryThaws(t *testing.T) {
	onEachGroup(t, func(g group) { g.failOver((*servers.RedisNode).Pause, (*servers.RedisNode).Resume) })
}

func TestHolderCutOffWithThePrimaryIsToldBeforeAnotherEnters(t *testing.T) {
	onEachGroup(t, func(g group) {
		holder, network := g.openApart()
		waiter, old := g.open(), g.primary()
		lease := g.lock(holder, key)
		entered := g.succeed(lease, waiter)
		g.awaitLine(old.Redis, 1, 1)

		began := time.Now()
		for _, n := range g.members {
			if n != old {
				network.To(n.Addr).BlackHole(servers.Both)
			}
		}
		g.isolate(old)
		entered()
		g.recovered(began)
		g.Logf("the holder was told: %v", g.lost(lease))
		successor := g.primary()
		require.Contains(g, g.info(old.Redis, "replication"), "role:master")
		// The old primary still answers the waiter's pings, but has no more news.
		g.until("the waiter to subscribe to the successor", func() bool { return g.subscribers(successor.Redis) == 1 })

		g.heal(old)
		network.Heal()
		g.works(holder)
	})
}

func TestNoJobIsCancelledWhenTheOnlyReplicasHostDies(t *testing.T) {
	onEachGroup(t, func(g group) {
		l, primary := g.open(), g.primary()
		lease := g.lock(l, key)
		replica := g.replica()
		g.isolate(replica)
		replica.Pause()
		g.outlasts(lease, 3*l.TTL()/2)
		require.NotEmpty(g, g.field(primary.Redis, "silent"))
		other, err := g.open(locker.WaitForStore()).TryLock(g.ctx, "other")
		require.NoError(g, err)
		require.NoError(g, other.Unlock())

		g.do(primary.Redis, "CLIENT", "KILL", "TYPE", "replica") // as repl-timeout would
		g.until("the silence to be forgotten", func() bool { return g.field(primary.Redis, "silent") == "" })
		require.NoError(g, lease.Unlock())
	})
}

// Its new connections still reach the old primary, which would do for a plain address.
func TestClientCutOffWithThePrimaryAndOneSentinelIsNeverServed(t *testing.T) {
	t.Parallel()
	s := inTurn(t, servers.StartSentinel, servers.FailoverOptions{})
	r := newFixture(t, setups.OfSentinel(s)).inUse()
	r.spec.Addrs = []string{s.Sentinels[0].Addr}
	l, old := r.open(), s.Primary()
	s.Isolate(s.Sentinels[0])
	s.Isolate(old)
	require.NotSame(t, old, s.Primary())

	for began := time.Now(); time.Since(began) < 35*time.Second; time.Sleep(time.Second) {
		require.ErrorContains(t, r.tryErr(l, key), "replica")
	}
	require.ErrorContains(t, r.tryErr(l, key), "of its 3 Sentinels")
}
