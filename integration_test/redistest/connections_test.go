package redistest

import (
	"runtime/pprof"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/locker"
)

// It is not parallel, because it looks at all goroutines.
func TestCloseInABlackHoleLeavesNothingRunning(t *testing.T) {
	r, _ := standalone(t, servers.RedisOptions{})
	network := servers.NewNetwork(t)
	client := r.spec.Through(network).RedisClient(t)
	l := r.openStore(r.storeOn(client), locker.WithTTL(time.Second))
	running := func() bool {
		var stacks strings.Builder
		require.NoError(t, pprof.Lookup("goroutine").WriteTo(&stacks, 1))
		return strings.Contains(stacks.String(), "joblock/redislock.")
	}
	require.True(t, running())
	network.BlackHole(servers.Both)
	r.until("the subscriber to give up on its connection", func() bool { return client.PoolStats().PubSubStats.Created > 1 })

	began := time.Now()
	require.NoError(t, l.Close())
	t.Logf("closed in %v", time.Since(began))
	assert.Zero(t, client.PoolStats().PubSubStats.Active)
	r.until("the goroutines to end", func() bool { return !running() })
}

func TestBlackHoledSubscriberSubscribesAgain(t *testing.T) {
	t.Parallel()
	r, server := standalone(t, servers.RedisOptions{})
	lease := r.lock(r.open(), key)
	store, proxy, bypass := r.withDetour(server)
	entered := r.succeed(lease, r.openStore(store))
	r.awaitLine(server, 1, 1)
	r.until("two subscribers", func() bool { return r.subscribers(server) == 2 })

	began := time.Now()
	bypass()
	proxy.BlackHole(servers.Both)
	r.until("a new subscription beside the dead one", func() bool { return r.subscribers(server) == 3 })
	r.recovered(began)
	require.NoError(t, lease.Unlock())
	entered()
}

func TestTryThatArrivesAfterItsReleaseIsTurnedAway(t *testing.T) {
	t.Parallel()
	r, server := standalone(t, servers.RedisOptions{})
	store, proxy, bypass := r.withDetour(server)
	l := r.openStore(store)
	r.works(l)

	bypass()
	proxy.Hold(servers.Requests)
	require.NotErrorIs(t, r.tryErr(l, key), locker.ErrBusy)
	r.works(l)
	require.NoError(t, l.Close())
	proxy.Heal()
	r.until("the late try", func() bool { return strings.Contains(r.info(server, "errorstats"), "STALE") })
	assert.Empty(t, r.field(server, "k:"+key))
}

func TestHandlersThatUseUpThePoolStarveNoLease(t *testing.T) {
	t.Parallel()
	r, server := standalone(t, servers.RedisOptions{})
	opts := server.Options()
	opts.PoolSize, opts.MaxActiveConns = 2, 2
	client := redis.NewClient(opts)
	l := r.openStore(r.storeOn(client), shortTTL)
	lease := r.lock(l, key)

	var handlers sync.WaitGroup
	defer handlers.Wait()
	defer r.do(server, "LPUSH", "work", 1, 2)
	for range opts.PoolSize {
		handlers.Go(func() { assert.NoError(t, client.BLPop(r.ctx, 0, "work").Err()) })
	}
	r.until("the pool to be used up", func() bool { return strings.Contains(r.info(server, "clients"), "blocked_clients:2") })
	r.outlasts(lease, l.TTL())
	assert.NoError(t, lease.Unlock())
}
