package zktest

import (
	"context"
	"fmt"
	"sync"
	"testing"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/setups"
	"github.com/joblock/joblock/locker"
)

func (p ownServer) abandonWaits(t *testing.T) {
	const keys, rounds = 40, 3
	spec := setups.OfZooKeeper(p.ZooKeeper).Fresh()
	holder, waiter := open(t, spec), open(t, spec)
	awaitFigure := func(name string, want any) {
		t.Helper()
		eventually(t, fmt.Sprint(name, " is ", want), func() bool { return p.Mntr()[name] == fmt.Sprint(want) })
	}
	nodesBefore := p.Mntr()["zk_znode_count"]

	// Two holders each, so that a waiter with a limit of 2 waits too: it watches the key's node.
	var leases []*locker.Lease
	for i := range 2 * keys {
		lease, err := holder.Lock(boundedContext(t), fmt.Sprint(i/2), locker.Limit(2))
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, lease.Unlock()) })
		leases = append(leases, lease)
	}
	for range rounds {
		ctx, cancel := context.WithCancel(t.Context())
		var waits sync.WaitGroup
		for i := range keys {
			waits.Go(func() {
				_, err := waiter.Lock(ctx, fmt.Sprint(i), locker.Limit(1+i%2))
				assert.ErrorIs(t, err, context.Canceled)
			})
		}
		awaitFigure("zk_watch_count", keys)
		cancel()
		waits.Wait()
		awaitFigure("zk_ephemerals_count", 2*keys)
		awaitFigure("zk_watch_count", 0)
	}
	for _, lease := range leases {
		require.NoError(t, lease.Unlock())
	}
	awaitFigure("zk_znode_count", nodesBefore)
}

func TestKeysThatDeadProcessesLeftAreSwept(t *testing.T) {
	spec := fastTick.freshRoot()
	lease, nodes := lock(t, open(t, spec), "held"), openTree(t, spec)
	var ops []any
	for i := range 500 {
		ops = append(ops, &zk.CreateRequest{Path: fmt.Sprint(nodes.root, "/locks/", i), Acl: zk.WorldACL(zk.PermAll)})
	}
	_, err := nodes.conn.Multi(ops...)
	require.NoError(t, err)

	open(t, spec)
	assert.Equal(t, []string{"held"}, nodes.awaitChildren("/locks", 1))
	assert.NoError(t, lease.Unlock())
}
