package servers_test

import (
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/servers"
)

var quickFailover = servers.FailoverOptions{FailAfter: time.Second, Password: awkwardPassword}

// redisSetUp is what a Sentinel set-up and a Cluster both offer.
type redisSetUp interface {
	Isolate(*servers.RedisNode)
	Heal(*servers.RedisNode)
	WaitHealthy()
	Traffic() servers.Traffic
}

func checkRedisFailover(t *testing.T, s redisSetUp, primary func() *servers.RedisNode, client redis.UniversalClient) {
	ctx := t.Context()
	require.NoError(t, client.Set(ctx, "k", "before", 0).Err())
	first := primary()
	attached := closeAtEnd(t, closeAtEnd(t, redis.NewClient(first.Options())).Conn())
	require.NoError(t, attached.Set(ctx, "k", "replicated", 0).Err())
	require.EqualValues(t, 1, attached.Wait(ctx, 1, 30*time.Second).Val())

	s.Isolate(first)
	require.NoError(t, attached.Set(ctx, "k", "doomed", 0).Err())
	second := primary()
	require.NotSame(t, first, second)
	require.Equal(t, "replicated", second.Admin.Get(ctx, "k").Val())
	require.Contains(t, attached.Info(ctx, "replication").Val(), "role:master", "news of the failover reached the isolated node")
	require.Positive(t, s.Traffic().Swallowed)
	s.Heal(first)
	s.WaitHealthy()

	second.Kill()
	require.Same(t, first, primary())
	require.Equal(t, "replicated", first.Admin.Get(ctx, "k").Val())
	second.Start()
	s.WaitHealthy()
}

func TestSentinelReplacesAnIsolatedOrKilledPrimary(t *testing.T) {
	t.Parallel()
	s := timed(t, servers.StartSentinel, quickFailover)
	require.NotSame(t, s.Primary(), s.Replica())
	checkRedisFailover(t, s, s.Primary, closeAtEnd(t, redis.NewFailoverClient(s.Options())))
}

func TestClusterReplacesAnIsolatedOrKilledPrimary(t *testing.T) {
	t.Parallel()
	c := timed(t, servers.StartCluster, quickFailover)
	checkRedisFailover(t, c, func() *servers.RedisNode { return c.Primary("k") }, closeAtEnd(t, redis.NewClusterClient(c.Options())))
}

func TestEnsembleCarriesOnWithoutAnyOneNode(t *testing.T) {
	t.Parallel()
	e := timed(t, servers.StartEnsemble, servers.ZooKeeperOptions{})
	// Each pair shares one election connection, and each follower has one to the leader. None may bypass the proxies.
	require.Eventually(t, func() bool { return e.Traffic().Open == 3+2 }, 30*time.Second, 20*time.Millisecond)
	for _, z := range []*servers.ZooKeeper{e.Leader(), e.Nodes[0]} {
		e.Isolate(z)
		require.Eventually(t, func() bool { return strings.Contains(z.FourLetter("srvr"), "not currently serving") },
			30*time.Second, 20*time.Millisecond)
		require.NotSame(t, z, e.Leader())
		e.Heal(z)
		e.WaitHealthy()
	}
	require.Positive(t, e.Traffic().Swallowed)

	killed := e.Leader()
	killed.Kill()
	require.NoError(t, createNode(connectZK(t, e.Leader()), "/meanwhile"))
	killed.Start()
	e.WaitHealthy()
	found, _, err := connectZK(t, killed).Exists("/meanwhile")
	require.NoError(t, err)
	require.True(t, found)
}
