package zktest

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/locker"
)

func TestRootThatAnApplicationUsesIsRefusedAndUntouched(t *testing.T) {
	t.Parallel()
	for _, used := range []string{"locks", "marks"} {
		spec := fastTick.freshRoot()
		nodes := openTree(t, spec)
		for _, name := range []string{"", "/" + used, "/" + used + "/billing"} {
			nodes.create(name, "", zk.FlagPersistent)
		}
		_, err := locker.Open(boundedContext(t), spec.Store(t), locker.WaitForStore())
		require.ErrorIs(t, err, locker.ErrRefused)
		assert.ErrorContains(t, err, "another root")
		assert.Equal(t, []string{used}, nodes.children(""))
		assert.Equal(t, []string{"billing"}, nodes.children("/"+used))
	}
}

// The first release wrote its format node into any root.
func TestApplicationsNodesAreSparedInARootWithAFormatNode(t *testing.T) {
	t.Parallel()
	spec := fastTick.freshRoot()
	nodes := openTree(t, spec)
	nodes.create("", "", zk.FlagPersistent)
	nodes.create("/format", "1", zk.FlagPersistent)
	nodes.create("/locks", "", zk.FlagPersistent)
	nodes.create("/locks/held", "", zk.FlagEphemeral)
	nodes.create("/locks/settings", "data", zk.FlagPersistent)
	nodes.create("/locks/not escaped", "", zk.FlagPersistent)
	nodes.create("/locks/idle-key", "", zk.FlagPersistent)

	l := open(t, spec)
	eventually(t, "the sweep has run", func() bool { return len(nodes.children("/locks")) < 4 })
	require.NoError(t, l.Close())
	assert.ElementsMatch(t, []string{"held", "settings", "not escaped"}, nodes.children("/locks"))

	_, err := nodes.conn.Set(nodes.root+"/locks", []byte("data"), -1)
	require.NoError(t, err)
	_, err = locker.Open(t.Context(), spec.Store(t))
	assert.ErrorIs(t, err, locker.ErrRefused)
	data, _ := nodes.get("/locks")
	assert.Equal(t, "data", data)
}

// ClickHouse Keeper answers every request to resume a session with a new session.
// ZooKeeper does so for a request without a session ID.
func TestNewSessionInPlaceOfAResumedOneIsAnExpiry(t *testing.T) {
	t.Parallel()
	const connectRequestLen, sessionIDAt = 48, 20
	var breakConn atomic.Bool
	var dialsSeen atomic.Int64
	p := &tap{}
	p.pass = func(_ uint32, request []byte) bool {
		if dials := p.dials.Load(); dialsSeen.Swap(dials) != dials {
			assert.Len(t, request, connectRequestLen)
			clear(request[sessionIDAt : sessionIDAt+8])
			return true
		}
		return !breakConn.Swap(false)
	}
	spec := fastTick.freshRoot()
	holder, err := locker.Open(t.Context(), p.store(spec), quiet)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, holder.Close()) })

	c := holdAndWait(t, holder, open(t, spec), "key")
	breakConn.Store(true)
	c.requireToldFirst(t, time.Now())
	requireWorks(t, holder)
}

func TestReadOnlyLockerDoesNotSweep(t *testing.T) {
	t.Parallel()
	spec := fastTick.freshRoot()
	require.NoError(t, open(t, spec).Close())
	nodes := openTree(t, spec)
	nodes.create("/locks/idle-key", "", zk.FlagPersistent)
	open(t, spec, locker.ReadOnly())
	time.Sleep(time.Second) // for a sweep
	assert.Equal(t, []string{"idle-key"}, nodes.children("/locks"))
}
