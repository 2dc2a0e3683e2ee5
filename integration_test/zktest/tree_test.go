package zktest

import (
	"errors"
	"log/slog"
	"testing"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/setups"
)

// A tree is an operator's own view of a root. Its methods take paths below that.
type tree struct {
	t    *testing.T
	conn *zk.Conn
	root string
}

func openTree(t *testing.T, spec setups.Spec) tree {
	t.Helper()
	conn, _, err := zk.Connect(spec.Addrs, longestSession, zk.WithLogger(slog.NewLogLogger(slog.DiscardHandler, slog.LevelInfo)))
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	return tree{t, conn, "/" + spec.Namespace}
}

func (r tree) create(name, data string, flags int32) (path string) {
	r.t.Helper()
	path, err := r.conn.Create(r.root+name, []byte(data), flags, zk.WorldACL(zk.PermAll))
	require.NoError(r.t, err)
	return path[len(r.root):]
}

func (r tree) get(name string) (string, *zk.Stat) {
	r.t.Helper()
	data, stat, err := r.conn.Get(r.root + name)
	require.NoError(r.t, err)
	return string(data), stat
}

// children returns none for a missing node.
func (r tree) children(name string) []string {
	r.t.Helper()
	children, _, err := r.conn.Children(r.root + name)
	if !errors.Is(err, zk.ErrNoNode) {
		require.NoError(r.t, err)
	}
	return children
}

func (r tree) awaitChildren(name string, n int) []string {
	r.t.Helper()
	var children []string
	eventually(r.t, name+" has the right number of children", func() bool {
		children = r.children(name)
		return len(children) == n
	})
	return children
}

// deleteAll deletes a node and all below it in one step, as zkCli's deleteall does.
func (r tree) deleteAll(name string) {
	r.t.Helper()
	_, err := r.conn.Multi(r.deletions(name)...)
	require.NoError(r.t, err)
}

func (r tree) deletions(name string) (ops []any) {
	for _, child := range r.children(name) {
		ops = append(ops, r.deletions(name+"/"+child)...)
	}
	return append(ops, &zk.DeleteRequest{Path: r.root + name, Version: -1})
}
