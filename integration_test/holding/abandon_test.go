package holding

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/integration_test/setups"
	"github.com/joblock/joblock/locker"
)

// It counts the goroutines of the whole process, so it runs alone.
func TestAbandonedWaitsLeaveNothing(t *testing.T) {
	t.Run("Redis", func(t *testing.T) {
		server := servers.StartRedis(t, servers.RedisOptions{})
		spec := setups.OfRedis(server)
		abandonWaits(t, spec, func() string {
			fields := server.Admin.HGetAll(t.Context(), "joblock:{"+spec.Namespace+"}").Val()
			claims := 0
			for field, line := range fields {
				if field[:2] == "k:" {
					claims += strings.Count(line, "\n")
				}
			}
			return fmt.Sprint(len(fields), " fields, ", claims, " claims")
		})
	})
	t.Run("MySQL", func(t *testing.T) {
		spec := stores["MySQL"].Fresh()
		abandonWaits(t, spec, func() string {
			var claims, listeners int
			require.NoError(t, mysqlServer.Admin.QueryRow(fmt.Sprintf("SELECT COUNT(*) FROM %s.%s WHERE max_holders > 0", spec.Database, spec.Namespace)).Scan(&claims))
			require.NoError(t, mysqlServer.Admin.QueryRow("SELECT COUNT(*) FROM information_schema.processlist WHERE state = 'User lock'").Scan(&listeners))
			return fmt.Sprint(claims, " claims, ", listeners, " listeners")
		})
	})
	t.Run("ZooKeeper", func(t *testing.T) {
		server := servers.StartZooKeeper(t, servers.ZooKeeperOptions{})
		abandonWaits(t, setups.OfZooKeeper(server), func() string {
			stats := server.Mntr()
			return fmt.Sprint(stats["zk_znode_count"], " nodes, ", stats["zk_watch_count"], " watches")
		})
	})
}

func abandonWaits(t *testing.T, spec setups.Spec, contents func() string) {
	const keys, rounds = 200, 10
	var clients servers.Scope
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	defer clients.Close()
	holder, waiter := spec.Open(&clients), spec.Open(&clients)
	for i := range keys {
		lease, err := holder.Lock(t.Context(), fmt.Sprint(key, i))
		require.NoError(t, err)
		defer func() { assert.NoError(t, lease.Unlock()) }()
	}
	for _, l := range []*locker.Locker{holder, waiter} { // so that the connections which it keeps are open
		_, err := l.TryLock(t.Context(), fmt.Sprint(key, 0))
		require.ErrorIs(t, err, locker.ErrBusy)
		_, err = l.List(t.Context(), key)
		require.NoError(t, err)
	}
	before, goroutines := contents(), runtime.NumGoroutine()

	for range rounds {
		ctx, cancel := context.WithCancel(t.Context())
		var waits sync.WaitGroup
		for i := range keys {
			waits.Go(func() {
				_, err := waiter.Lock(ctx, fmt.Sprint(key, i))
				assert.ErrorIs(t, err, context.Canceled)
			})
		}
		await(t, "all to be in line", func() bool {
			infos, err := holder.List(t.Context(), key)
			require.NoError(t, err)
			return !slices.ContainsFunc(infos, func(i locker.Info) bool { return i.Waiting == 0 })
		})
		cancel()
		waits.Wait()
	}

	assert.EventuallyWithT(t, func(c *assert.CollectT) {
		assert.Equal(c, before, contents())
		const idleMySQLListeners, theirPool, thisCheck = 8, 1, 1
		assert.LessOrEqual(c, runtime.NumGoroutine(), goroutines+idleMySQLListeners+theirPool+thisCheck)
	}, soon, 50*time.Millisecond)
}
