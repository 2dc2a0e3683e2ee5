package conformance

import (
	"context"
	"net"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/integration_test/setups"
	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/locker/lockertest"
)

func TestGalera(t *testing.T) {
	nodes := servers.StartGalera(t)
	spec := setups.OfMySQL(t, nodes[0])
	awaitDatabase := "SET STATEMENT wsrep_sync_wait=1 FOR SELECT COUNT(*) FROM mysql.db"
	for _, node := range nodes {
		_, err := node.Admin.Exec(awaitDatabase)
		require.NoError(t, err)
	}

	t.Run("a key is free on one node once it is unlocked on another", func(t *testing.T) {
		var lockers []*locker.Locker
		for _, node := range nodes {
			spec := spec
			spec.Addrs = []string{node.Addr}
			lockers = append(lockers, spec.Open(t))
		}
		var pauseEnd int64
		require.NoError(t, nodes[2].Admin.QueryRow("SELECT fence FROM "+spec.Database+"."+spec.Namespace+" WHERE claim = 'server'").Scan(&pauseEnd))
		require.Zero(t, pauseEnd, "another node is not another server")
		for i := range 2000 {
			lease, err := lockers[i%len(lockers)].TryLock(t.Context(), "key")
			require.NoError(t, err, "at turn %d", i)
			require.NoError(t, lease.Unlock())
		}
	})

	t.Run("each connection on another node", func(t *testing.T) {
		var dials atomic.Int64
		spec.Dial = func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, nodes[dials.Add(1)%int64(len(nodes))].Addr)
		}
		lockertest.Run(t, func(t *testing.T) locker.Store { return spec.Fresh().Store(t) })
	})
}
