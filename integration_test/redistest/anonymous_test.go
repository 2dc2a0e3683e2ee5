package redistest

import (
	"cmp"
	"context"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/integration_test/setups"
	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/redislock"
)

// scriptEditor imitates another kind of server, by changing words in the scripts that are sent.
type scriptEditor struct {
	from, to string
	hashes   chan map[string]string // those of the changed scripts, by the originals'
}

func (scriptEditor) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (scriptEditor) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (e scriptEditor) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		hashes := <-e.hashes
		for _, cmd := range cmds {
			switch args := cmd.Args(); cmd.Name() {
			case "eval":
				source := *args[1].(*string)
				changed := strings.ReplaceAll(source, e.from, e.to)
				args[1], hashes[redis.NewScript(source).Hash()] = changed, redis.NewScript(changed).Hash()
			case "evalsha":
				args[1] = cmp.Or(hashes[*args[1].(*string)], strings.Repeat("0", 40))
			}
		}
		e.hashes <- hashes
		return next(ctx, cmds)
	}
}

// An opener opens a Locker whose scripts cannot identify the server.
type opener func(*servers.Redis, ...redislock.Option) *locker.Locker

func onEachAnonymousKind(t *testing.T, test func(r *fixture, primary *servers.Redis, open opener)) {
	t.Parallel()
	for name, editor := range map[string]scriptEditor{
		"no INFO in scripts": {from: "'INFO'", to: "'NOT-IN-SCRIPTS'"},
		"no replication IDs": {from: "master_replid", to: "no_such_field"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			editor.hashes = make(chan map[string]string, 1)
			editor.hashes <- map[string]string{}
			primary := servers.StartRedis(t, servers.RedisOptions{})
			r := newFixture(t, setups.OfRedis(primary))
			open := func(server *servers.Redis, opts ...redislock.Option) *locker.Locker {
				client := redis.NewClient(server.Options())
				client.AddHook(editor)
				return r.openStore(r.storeOn(client, opts...))
			}
			require.NoError(t, open(primary, redislock.Disposable()).Close())
			test(r, primary, open)
		})
	}
}

func TestAnonymousPrimaryThatIsCutOffAndReplacedLetsNoSecondHolderIn(t *testing.T) {
	onEachAnonymousKind(t, func(r *fixture, primary *servers.Redis, open opener) {
		replica, link := r.attachReplica(primary)
		holder := open(primary)
		lease := r.lock(holder, key)
		link.BlackHole(servers.Both)
		r.do(replica, "REPLICAOF", "NO", "ONE")
		assert.ErrorContains(r, r.tryErr(holder, "other"), "replica")
		r.succeed(lease, open(replica))()
	})
}

func TestAnonymousServerPausesAfterARestartFromASnapshot(t *testing.T) {
	onEachAnonymousKind(t, func(r *fixture, primary *servers.Redis, open opener) {
		r.do(primary, "SAVE")
		holder := open(primary)
		r.works(holder)
		require.NoError(r, holder.Close()) // so that only a newcomer can notice
		require.LessOrEqual(r, r.pauseLeft(primary), time.Duration(0))

		primary.Kill()
		primary.Start()
		open(primary)
		assert.Greater(r, r.pauseLeft(primary), locker.DefaultTTL/2)
	})
}

func TestAnonymousPrimaryGoesOnAfterItsReplicaIsShutDown(t *testing.T) {
	onEachAnonymousKind(t, func(r *fixture, primary *servers.Redis, open opener) {
		replica, _ := r.attachReplica(primary)
		l := open(primary)
		lease := r.lock(l, key)
		replica.Stop()
		r.outlasts(lease, l.TTL())
		r.works(l)
	})
}

func TestOpenRefusesAServerThatHidesItsReplicas(t *testing.T) {
	t.Parallel()
	for name, acl := range map[string]string{"a replica and no INFO": "-info", "neither INFO nor WAIT": "-info -wait"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, server := standalone(t, servers.RedisOptions{User: "worker", Password: "secret", ACL: "~* &* +@all " + acl})
			r.do(server, "ACL", "SETUSER", "default", "nopass") // for the replica
			r.attachReplica(server)
			_, err := locker.Open(r.ctx, r.spec.Store(r))
			assert.ErrorIs(t, err, locker.ErrRefused)
			assert.ErrorContains(t, err, "WithoutReplicaAck")
			r.works(r.openStore(r.storeOn(redis.NewClient(server.Options()), redislock.WithoutReplicaAck())))
		})
	}
}

func TestReplicaAndNoWaitCommandIsRefused(t *testing.T) {
	t.Parallel()
	r, server := standalone(t, servers.RedisOptions{Args: []string{"--rename-command", "WAIT", ""}})
	r.attachReplica(server)
	_, err := r.open().Lock(r.ctx, key)
	assert.ErrorIs(t, err, locker.ErrRefused)
	assert.ErrorContains(t, err, "WAIT fails")
}
