package chaos

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/integration_test/setups"
)

var quickFailover = servers.FailoverOptions{FailAfter: time.Second}

func hashOf(spec setups.Spec) string { return "joblock:{" + spec.Namespace + "}" }

// redisSetup has the faults that can strike any primary.
func redisSetup(t *testing.T, spec setups.Spec, primary func() *servers.Redis) setup {
	command := func(r *servers.Redis, args ...any) { require.NoError(t, r.Admin.Do(t.Context(), args...).Err()) }
	setting := func(name, option, value string) fault {
		return timedFault(name, func(*worker) func() {
			r := primary()
			command(r, "CONFIG", "SET", option, value)
			return func() { command(r, "CONFIG", "SET", option, "0") }
		})
	}
	return setup{
		spec: spec, ttl: time.Second, keepsFor: time.Minute,
		faults: []fault{
			untimedFault("server flushed", func() { command(primary(), "FLUSHALL") }).asForgetful(),
			untimedFault("server kills connections", func() {
				r := primary()
				command(r, "CLIENT", "KILL", "TYPE", "normal")
				command(r, "CLIENT", "KILL", "TYPE", "pubsub")
			}),
			setting("server read-only", "min-replicas-to-write", "9"),
			setting("server out of memory", "maxmemory", "1"),
		},
		waitHealthy: func() {},
		noWatches:   func() error { return nil }, // a subscription is the session's, and ends with its connection
		leftovers: func(all bool) ([]string, error) {
			fields, err := primary().Admin.HKeys(t.Context(), hashOf(spec)).Result()
			return slices.DeleteFunc(fields, func(field string) bool {
				return !strings.Contains(field, ":") || field == "m:"+tickKey.String() || !all && strings.HasPrefix(field, "s:")
			}), err
		},
	}
}

func startRedis(t *testing.T) setup {
	r := servers.StartRedis(t, servers.RedisOptions{})
	s := redisSetup(t, setups.OfRedis(r).Guarded(), func() *servers.Redis { return r })
	s.faults = append(s.faults,
		timedFault("server paused", func(*worker) func() { return pause(r.Process) }),
		timedFault("server restarted empty", func(*worker) func() {
			require.NoError(t, os.RemoveAll(filepath.Join(r.Dir, "dump.rdb")))
			return kill(r.Process)
		}).asForgetful().asMajor(),
		timedFault("server restarted from an old snapshot", func(*worker) func() {
			require.NoError(t, r.Admin.Save(t.Context()).Err())
			time.Sleep(s.ttl / 2)
			return kill(r.Process)
		}).asForgetful().asMajor(),
	)
	return s
}

// A replicated is a primary with a replica that can take over.
type replicated struct {
	primary, replica func() *servers.RedisNode
	isolate, heal    func(*servers.RedisNode)
	waitHealthy      func()
}

func startSentinel(t *testing.T) setup {
	s := servers.StartSentinel(t, quickFailover)
	return replicated{s.Primary, s.Replica, s.Isolate, s.Heal, s.WaitHealthy}.setup(t, setups.OfSentinel(s).Guarded())
}

func startCluster(t *testing.T) setup {
	c := servers.StartCluster(t, quickFailover)
	spec := setups.OfCluster(c).Guarded()
	primary := func() *servers.RedisNode { return c.Primary(hashOf(spec)) }
	replica := func() *servers.RedisNode { return c.Partner(primary()) }
	return replicated{primary, replica, c.Isolate, c.Heal, c.WaitHealthy}.setup(t, spec)
}

func (r replicated) setup(t *testing.T, spec setups.Spec) setup {
	failover := func(name string, begin func(*servers.RedisNode) (heal func())) fault {
		return untimedFault(name, func() {
			heal := begin(r.primary())
			r.primary() // waits for the promotion
			heal()
		}).asMajor()
	}
	s := redisSetup(t, spec, func() *servers.Redis { return r.primary().Redis })
	s.waitHealthy = r.waitHealthy
	s.faults = append(s.faults,
		failover("failover, primary killed", func(n *servers.RedisNode) func() { return kill(n.Process) }),
		failover("failover, primary paused", func(n *servers.RedisNode) func() { return pause(n.Process) }),
		failover("failover, primary isolated", func(n *servers.RedisNode) func() {
			r.isolate(n)
			return func() { r.heal(n) }
		}),
		untimedFault("primary restarted at once", func() { kill(r.primary().Process)() }).asForgetful(),
		timedFault("replica killed", func(*worker) func() { return kill(r.replica().Process) }),
		untimedFault("replica's host lost", func() {
			replica := r.replica()
			r.isolate(replica)
			time.Sleep(5 * time.Second) // until locking has had to go on without it
			r.heal(replica)
		}).asMajor(),
		timedFault("replica paused", func(*worker) func() { return pause(r.replica().Process) }),
	)
	return s
}
