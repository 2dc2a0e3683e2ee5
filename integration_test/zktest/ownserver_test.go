package zktest

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/integration_test/setups"
	"github.com/joblock/joblock/locker"
)

// A JVM may be slow to start, and a lease has to outlast that.
const restartTTL = time.Minute

// An ownServer is one whose data and process a test may have to itself.
type ownServer struct {
	*servers.ZooKeeper
	tick    tick
	dataDir string
}

// The tests take turns on a server, which is costly to start.
func TestOwnServer(t *testing.T) {
	dirs := map[tick]string{}
	for _, tk := range ticks {
		dirs[tk] = t.TempDir()
		writeSnapshot(t, dirs[tk], lastSequence-1)
	}
	started := startAtEachTick(func(tk tick) ownServer {
		opts := tk.options()
		opts.MaxSessionTimeout, opts.Config = restartTTL, append(opts.Config, "dataDir="+dirs[tk])
		return ownServer{servers.StartZooKeeper(&scope, opts), tk, dirs[tk]}
	})
	atEachTick(t, func(t *testing.T, tk tick) {
		p := started[tk]
		defer p.Kill()
		_ = t.Run("abandoned waits leave no watch or node", p.abandonWaits) &&
			t.Run("sequence starts again before it overflows", p.exhaustSequence) &&
			t.Run("lease survives a restart", p.restart) &&
			t.Run("fences rise after a restart without data", p.restartEmpty)
	})
}

func (p ownServer) restart(t *testing.T) {
	spec, long := setups.OfZooKeeper(p.ZooKeeper).Fresh(), locker.WithTTL(restartTTL)
	c := holdAndWait(t, open(t, spec, long), open(t, spec, long), "key")
	p.Kill()
	_, err := c.holder.TryLock(t.Context(), "other")
	require.Error(t, err)
	require.NotErrorIs(t, err, locker.ErrBusy)

	p.Start()
	started := time.Now()
	requireWorks(t, c.holder)
	t.Logf("recovered in %v", time.Since(started))
	_, err = open(t, spec).TryLock(t.Context(), "key")
	require.ErrorIs(t, err, locker.ErrBusy)
	c.requireSurvived(t)
}

// The server turns away, without a word, a client that has seen a later zxid than its own.
func (p ownServer) restartEmpty(t *testing.T) {
	spec, short := setups.OfZooKeeper(p.ZooKeeper).Fresh(), locker.WithTTL(p.tick.shortestSession)
	holder := open(t, spec, short)
	for range 20 { // more transactions than the empty server will have seen
		requireWorks(t, holder)
	}
	c := holdAndWait(t, holder, open(t, spec, short), "key")
	nodes := openTree(t, spec)
	_, before := nodes.get(nodes.line("key")[0])
	p.Kill()
	require.NoError(t, os.RemoveAll(filepath.Join(p.dataDir, "version-2")))
	p.Start()
	started := time.Now()

	next := c.next()
	t.Logf("recovered in %v", next.at.Sub(started))
	assert.ErrorIs(t, context.Cause(c.lease.Context()), locker.ErrLost)
	assert.Greater(t, next.Fence(), c.lease.Fence())
	nodes = openTree(t, spec)
	_, after := nodes.get(nodes.line("key")[0])
	assert.Less(t, after.Czxid, before.Czxid, "zxids began again")
	requireWorks(t, c.holder)
}
