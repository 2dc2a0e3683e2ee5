package redistest

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/locker"
)

// leastRights are those that docs/redis.md gives.
const leastRights = "~joblock:* &joblock:* +evalsha +eval +time +hget +hmget +hset +hdel +hexists +hscan " +
	"+info +wait +subscribe +publish +pubsub|numsub +ping"

// exercise uses every call of a store.
func (r *fixture) exercise(holder, other *locker.Locker) {
	lease := r.lock(holder, key)
	require.ErrorIs(r, r.tryErr(other, key), locker.ErrBusy)
	entered := r.succeed(lease, other)
	r.until("List to show the waiter", func() bool {
		infos, err := other.List(r.ctx, key)
		require.NoError(r, err)
		require.Len(r, infos, 1)
		return infos[0].Waiting == 1
	})
	require.NoError(r, other.Revoke(r.ctx, key))
	require.ErrorIs(r, r.lost(lease), locker.ErrRevoked)
	require.ErrorIs(r, lease.Unlock(), locker.ErrLost)
	entered()

	tick := time.Now()
	for _, l := range []*locker.Locker{holder, other} {
		ran, err := l.Once(r.ctx, key, tick, func(context.Context) error { return nil })
		require.NoError(r, err)
		require.Equal(r, l == holder, ran)
	}
	_, err := holder.Check(r.ctx)
	require.NoError(r, err)
}

func TestLeastRightsSuffice(t *testing.T) {
	t.Parallel()
	r, server := standalone(t, servers.RedisOptions{User: "worker", Password: "secret", ACL: leastRights})
	r.do(server, "ACL", "SETUSER", "default", "nopass") // for the replica
	r.attachReplica(server)
	holder := r.open()
	r.exercise(holder, r.open())
	lease := r.lock(holder, key)
	r.do(server, "FLUSHALL")
	r.awaitLine(server, 1, 0)
	require.NoError(t, lease.Unlock())

	denials, err := server.Admin.ACLLog(r.ctx, 100).Result()
	require.NoError(t, err)
	for _, denied := range denials {
		assert.Regexp(t, `^client\b`, denied.Object, "only go-redis's optional greetings may be denied")
	}
}

func TestLocksWorkWithoutInfoOrPubSub(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ acl, weakness string }{
		"no INFO":     {"~* &* +@all -@dangerous", "may not run INFO"},
		"no pub/sub":  {"~* &* +@all -@pubsub", "may not use pub/sub"},
		"no channels": {"~* resetchannels +@all", "may not use pub/sub"},
		"no PUBLISH":  {"~* &* +@all -publish", "may not use pub/sub"},
		"no NUMSUB":   {"~* &* +@all -pubsub", "may not use pub/sub"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, _ := standalone(t, servers.RedisOptions{User: "worker", Password: "secret", ACL: c.acl})
			holder := r.open(shortTTL)
			r.exercise(holder, r.open(shortTTL))
			assert.Contains(t, r.weaknesses(holder), c.weakness)
		})
	}
}

func TestMissingRightFailsLockAtOnce(t *testing.T) {
	t.Parallel()
	r, server := standalone(t, servers.RedisOptions{User: "worker", Password: "secret"})
	l := r.open()
	for _, rule := range []string{"-evalsha", "-hset", "-time", "resetkeys"} {
		r.do(server, "ACL", "SETUSER", "worker", rule)
		_, err := l.Lock(r.ctx, key)
		assert.ErrorIs(t, err, locker.ErrRefused, rule)
		require.NoError(t, r.ctx.Err(), rule)
		r.do(server, "ACL", "SETUSER", "worker", "~*", "+@all")
		r.works(l)
	}
}
