package redistest

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/integration_test/setups"
	"github.com/joblock/joblock/locker"
)

func TestAddressThatMovesAfterLockingHasResumedIsFollowed(t *testing.T) {
	t.Parallel()
	r, primary := standalone(t, servers.RedisOptions{})
	replica, link := r.attachReplica(primary)
	address := servers.NewProxy(t, primary.Addr)
	r.spec.Addrs = []string{address.Addr}
	l := r.open()
	link.BlackHole(servers.Both)
	r.works(l) // after half a minute

	r.do(replica, "REPLICAOF", "NO", "ONE")
	address.MoveTo(replica.Addr)
	r.until("l to follow the address", func() bool { return r.field(replica, "pause") != "" })
}

func TestClientCutOffWithAClustersPrimaryIsNotServed(t *testing.T) {
	t.Parallel()
	c := inTurn(t, servers.StartCluster, servers.FailoverOptions{FailAfter: 15 * time.Second}) // Redis's default
	r := newFixture(t, setups.OfCluster(c)).inUse()
	l, network := r.openApart()
	old := c.Primary(r.hash)
	lease := r.lock(l, key)
	for _, n := range c.Nodes {
		if n != old {
			network.To(n.Addr).BlackHole(servers.Both)
		}
	}
	c.Isolate(old)
	assert.ErrorContains(t, r.lost(lease), "of the Cluster's 3 primaries")
}

func TestSentinelsThatHaveGoneAreStillCounted(t *testing.T) {
	t.Parallel()
	s := inTurn(t, servers.StartSentinel, servers.FailoverOptions{})
	r := newFixture(t, setups.OfSentinel(s)).inUse()
	r.spec.Addrs = []string{s.Sentinels[0].Addr}
	l, old := r.open(), s.Primary()
	s.Isolate(s.Sentinels[0])
	s.Isolate(old)
	r.until("the silence", func() bool { return r.field(old.Redis, "silence") != "" })
	r.do(old.Redis, "CLIENT", "KILL", "TYPE", "pubsub") // as TCP keepalive would
	time.Sleep(8 * time.Second)
	require.ErrorContains(t, r.tryErr(l, key), "of its 3 Sentinels")
}

// Its successor has never heard of that lease time.
func TestLongLeaseGrantedInDoubtEndsWithinTheSuccessorsPause(t *testing.T) {
	t.Parallel()
	s := inTurn(t, servers.StartSentinel, servers.FailoverOptions{})
	r := newFixture(t, setups.OfSentinel(s)).inUse()
	primary, replica := s.Primary(), s.Replica()
	s.Isolate(replica)
	lease := r.lock(r.open(locker.WithTTL(time.Minute)), key)
	primary.Kill()
	r.do(replica.Redis, "REPLICAOF", "NO", "ONE")
	r.succeed(lease, r.openStore(r.storeOn(redis.NewClient(replica.Options()))))()
	primary.Start() // so that the holder can close promptly
}

func TestPrimaryIsConfirmedThoughHandlersUseUpThePool(t *testing.T) {
	t.Parallel()
	c := inTurn(t, servers.StartCluster, servers.FailoverOptions{})
	r := newFixture(t, setups.OfCluster(c)).inUse()
	replica := c.Partner(c.Primary(r.hash))
	opts := c.Options()
	opts.PoolSize = 1
	client := redis.NewClusterClient(opts)
	l := r.openStore(r.storeOn(client))
	lease := r.lock(l, key)
	go client.BLPop(r.ctx, waitTimeout, r.hash+"nothing")
	c.Isolate(replica)
	r.outlasts(lease, 3*l.TTL()/2)
	require.NoError(t, lease.Unlock())
	c.Primary(r.hash).Admin.LPush(r.ctx, r.hash+"nothing", "something")
}
