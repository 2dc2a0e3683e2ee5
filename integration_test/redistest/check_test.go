package redistest

import (
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/redislock"
)

func (r *fixture) weaknesses(l *locker.Locker) string {
	r.Helper()
	health, err := l.Check(r.ctx)
	require.NoError(r, err)
	return strings.Join(health.Weaknesses, "\n")
}

func TestCheckReportsEachWeakeningSetting(t *testing.T) {
	t.Parallel()
	r, server := standalone(t, servers.RedisOptions{Args: []string{"--appendonly", "yes", "--appendfsync", "no"}})
	l := r.open()
	require.Empty(t, r.weaknesses(l))
	r.attachReplica(server)
	assert.Contains(t, r.weaknesses(l), "min-replicas-to-write")
	r.do(server, "CONFIG", "SET", "min-replicas-to-write", 1, "maxmemory-policy", "allkeys-lru")
	require.Empty(t, r.weaknesses(l), "without maxmemory nothing is evicted")

	opts := server.Options()
	opts.PipelinePoolSize = -1
	careless := r.openStore(r.storeOn(redis.NewClient(opts), redislock.Disposable(), redislock.WithoutReplicaAck()))
	r.do(server, "CONFIG", "SET", "maxmemory", "1gb", "appendonly", "no")
	found := r.weaknesses(careless)
	for _, want := range []string{"allkeys-lru", "appendonly", "Disposable", "acknowledgement is off", "PipelinePoolSize"} {
		assert.Contains(t, found, want)
	}
}
