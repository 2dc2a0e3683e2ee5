package redistest

import (
	"net"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/integration_test/setups"
	"github.com/joblock/joblock/locker"
)

func (r *fixture) requireOnlyThePrimaryIsAsked(replica *servers.Redis, client func() redis.UniversalClient) {
	r.exercise(r.openStore(r.storeOn(client())), r.openStore(r.storeOn(client())))
	stats := r.info(replica, "commandstats")
	require.Contains(r, stats, "cmdstat_hset:", "the writes are replicated")
	for _, command := range []string{"eval", "hscan", "hget:", "time", "wait"} {
		assert.NotContains(r, stats, "cmdstat_"+command)
	}
}

func TestClientsThatReadFromReplicasAskOnlyThePrimary(t *testing.T) {
	t.Parallel()
	t.Run("Sentinel", func(t *testing.T) {
		t.Parallel()
		s := inTurn(t, servers.StartSentinel, servers.FailoverOptions{FailAfter: waitTimeout})
		newFixture(t, setups.OfSentinel(s)).inUse().requireOnlyThePrimaryIsAsked(s.Replica().Redis, func() redis.UniversalClient {
			opts := s.Options()
			opts.RouteRandomly = true
			return redis.NewFailoverClusterClient(opts)
		})
	})
	t.Run("Cluster with the least rights", func(t *testing.T) {
		t.Parallel()
		c := inTurn(t, servers.StartCluster, servers.FailoverOptions{})
		r := newFixture(t, setups.OfCluster(c)).inUse()
		for _, n := range c.Nodes {
			rules := strings.Fields(leastRights + " +cluster|shards +cluster|slots +readonly on >secret")
			require.NoError(t, n.Admin.ACLSetUser(r.ctx, "worker", rules...).Err())
		}
		for _, random := range []bool{false, true} {
			r.requireOnlyThePrimaryIsAsked(c.Partner(c.Primary(r.hash)).Redis, func() redis.UniversalClient {
				opts := c.Options()
				opts.Username, opts.Password, opts.ReadOnly, opts.RouteRandomly = "worker", "secret", true, random
				return redis.NewClusterClient(opts)
			})
		}
	})
}

func TestJobSurvivesTheMigrationOfItsSlot(t *testing.T) {
	t.Parallel()
	c := inTurn(t, servers.StartCluster, servers.FailoverOptions{})
	r := newFixture(t, setups.OfCluster(c)).inUse()
	from, to := c.Primary(r.hash), c.Nodes[0]
	if from == to {
		to = c.Nodes[1]
	}
	lease, waiter := r.lock(r.open(), key), r.open()
	entered := r.succeed(lease, waiter)
	r.awaitLine(from.Redis, 1, 1)

	began := time.Now()
	slot := from.Admin.ClusterKeySlot(r.ctx, r.hash).Val()
	fromID, toID := from.Admin.ClusterMyID(r.ctx).Val(), to.Admin.ClusterMyID(r.ctx).Val()
	host, port, err := net.SplitHostPort(to.Addr)
	require.NoError(t, err)
	r.do(to.Redis, "CLUSTER", "SETSLOT", slot, "IMPORTING", fromID)
	r.do(from.Redis, "CLUSTER", "SETSLOT", slot, "MIGRATING", toID)
	r.do(from.Redis, "MIGRATE", host, port, r.hash, 0, 5000)
	assert.ErrorContains(t, r.tryErr(waiter, "other"), "ASK")
	r.do(to.Redis, "CLUSTER", "SETSLOT", slot, "NODE", toID)
	r.do(from.Redis, "CLUSTER", "SETSLOT", slot, "NODE", toID)
	require.Same(t, to, c.Primary(r.hash))

	r.works(waiter)
	r.recovered(began)
	assert.ErrorIs(t, r.tryErr(waiter, key), locker.ErrBusy)
	r.until("both to subscribe to the new node", func() bool { return r.subscribers(to.Redis) == 2 })
	require.NoError(t, lease.Unlock())
	entered()
}
