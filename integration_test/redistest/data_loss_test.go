package redistest

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/locker"
)

// evictAll makes the server evict every key that the policy lets it.
func (r *fixture) evictAll(server *servers.Redis, policy string) {
	for i := range 10 {
		r.do(server, "SET", fmt.Sprint("cached:", i), "value", "EX", 3600)
	}
	r.do(server, "CONFIG", "SET", "maxmemory-policy", policy, "maxmemory", 1)
	r.until("the eviction", func() bool { return server.Admin.DBSize(r.ctx).Val() <= 1 })
	r.do(server, "CONFIG", "SET", "maxmemory", 0)
}

func TestJobSurvivesALossOfDataThatANewProcessSeesFirst(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(*fixture, *servers.Redis){
		"flush":    func(r *fixture, server *servers.Redis) { r.do(server, "FLUSHALL") },
		"eviction": func(r *fixture, server *servers.Redis) { r.evictAll(server, "allkeys-lru") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, server := standalone(t, servers.RedisOptions{})
			time.Sleep(locker.DefaultTTL + 2*time.Second) // or the server's youth alone would cause a pause
			holder, network := r.openApart()
			lease := r.lock(holder, key)

			began := time.Now()
			network.Hold(servers.Requests)
			lose(r, server)
			require.Empty(t, r.field(server, "k:"+key))
			newcomer := r.open()
			entered := r.succeed(lease, newcomer)
			r.awaitLine(server, 0, 1)
			network.Heal()
			r.awaitLine(server, 1, 1)

			r.works(newcomer)
			r.recovered(began)
			require.NoError(t, lease.Unlock())
			entered()
		})
	}
}

func TestSessionThatFindsItsEpochGonePausesEveryone(t *testing.T) {
	t.Parallel()
	r, server := standalone(t, servers.RedisOptions{User: "worker", Password: "secret", ACL: "~* +@all -@dangerous -@pubsub"})
	lease := r.lock(r.open(), key)
	r.do(server, "FLUSHALL")
	r.awaitLine(server, 1, 0)
	assert.Positive(t, r.pauseLeft(server))
	assert.NoError(t, lease.Unlock())
}

func TestVolatileEvictionLeavesTheLocks(t *testing.T) {
	t.Parallel()
	r, server := standalone(t, servers.RedisOptions{})
	lease, epoch := r.lock(r.open(), key), r.field(server, "epoch")
	r.evictAll(server, "volatile-lru")
	require.Contains(t, r.info(server, "stats"), "evicted_keys:10\r")
	assert.ErrorIs(t, r.tryErr(r.open(), key), locker.ErrBusy)
	assert.Equal(t, epoch, r.field(server, "epoch"))
	assert.NoError(t, lease.Unlock())
}

func TestFullServerIsNamedAndNeverBusy(t *testing.T) {
	t.Parallel()
	r, server := standalone(t, servers.RedisOptions{})
	holder, other := r.open(shortTTL), r.open(shortTTL)
	lease := r.lock(holder, key)

	r.do(server, "CONFIG", "SET", "maxmemory", 1)
	for _, key := range []string{key, "free"} {
		err := r.tryErr(other, key)
		assert.ErrorContains(t, err, "OOM")
		assert.NotErrorIs(t, err, locker.ErrBusy)
	}
	entered := r.succeed(lease, other)
	assert.ErrorContains(t, r.lost(lease), "OOM")

	began := time.Now()
	r.do(server, "CONFIG", "SET", "maxmemory", 0)
	r.works(holder)
	r.recovered(began)
	assert.ErrorIs(t, lease.Unlock(), locker.ErrLost)
	entered()
}

func TestHolderOfALineDeletedByHandIsToldAtItsNextRenewal(t *testing.T) {
	t.Parallel()
	r, server := standalone(t, servers.RedisOptions{})
	holder := r.open()
	lease := r.lock(holder, key)

	began := time.Now()
	r.do(server, "HDEL", r.hash, "k:"+key)
	assert.ErrorContains(t, r.lost(lease), "no longer has it")
	r.succeed(lease, holder)()
	r.recovered(began)
}

func TestLocksWorkAfterScriptFlush(t *testing.T) {
	t.Parallel()
	r, server := standalone(t, servers.RedisOptions{})
	l := r.open()
	for _, replicated := range []bool{false, true} {
		if replicated {
			r.attachReplica(server)
		}
		r.works(l)
		r.do(server, "CONFIG", "RESETSTAT")
		r.do(server, "SCRIPT", "FLUSH")
		lease, err := l.TryLock(r.ctx, key)
		require.NoError(t, err)
		require.NoError(t, lease.Unlock())
		assert.Contains(t, r.info(server, "errorstats"), "NOSCRIPT")
		assert.Equal(t, replicated, strings.Contains(r.info(server, "commandstats"), "cmdstat_wait:"))
	}
}
