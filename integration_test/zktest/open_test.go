package zktest

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/zklock"
)

const password = "pa55 w@rd/:"

func TestTenReplicasOpenAtOnceOnAnEmptyStore(t *testing.T) {
	parallel(t)
	spec := fastTick.freshRoot()
	spec.Namespace += "/several/levels/down"
	var replicas sync.WaitGroup
	for range 10 {
		store := spec.Store(t)
		replicas.Go(func() {
			if l, err := locker.Open(t.Context(), store); assert.NoError(t, err) {
				assert.NoError(t, l.Do(t.Context(), "key", func(context.Context) error { return nil }))
				assert.NoError(t, l.Close())
			}
		})
	}
	replicas.Wait()
}

func TestOpenPassesOverASilentServer(t *testing.T) {
	parallel(t)
	spec := fastTick.freshRoot()
	silent := servers.NewProxy(t, spec.Addrs[0])
	silent.BlackHole(servers.Both)
	spec.Addrs = append(spec.Addrs, silent.Addr)
	// The first server is chosen at random.
	for silent.Traffic().Swallowed == 0 {
		require.NoError(t, open(t, spec, locker.WithTTL(time.Minute)).Close())
	}
}

func TestWrongCredentialsAreRefusedAtOnce(t *testing.T) {
	parallel(t)
	spec := fastTick.freshRoot()
	spec.User, spec.Password = "worker", password
	lease := lock(t, open(t, spec), "key")

	root := zklock.WithRoot("/" + spec.Namespace)
	for name, store := range map[string]locker.Store{
		"wrong password": zklock.New(spec.Addrs, root, zklock.WithAuth("digest", []byte("worker:not "+password))),
		"unknown scheme": zklock.New(spec.Addrs, root, zklock.WithAuth("digets", []byte("worker:"+password))),
		"none":           zklock.New(spec.Addrs, root),
	} {
		_, err := locker.Open(t.Context(), store)
		require.ErrorIs(t, err, locker.ErrRefused, name)
		assert.ErrorContains(t, err, "check the user, the password", name)
		assert.NotContains(t, err.Error(), password, name)
	}
	assert.NoError(t, lease.Unlock())
}

func TestRootThatZooKeeperCannotNameIsRefused(t *testing.T) {
	parallel(t)
	_, err := locker.Open(t.Context(), zklock.New([]string{shared()[fastTick].Addr}, zklock.WithRoot("/jobs\n")))
	require.ErrorIs(t, err, locker.ErrRefused)
	assert.ErrorContains(t, err, `"/jobs\n`)
}

func TestTheRightToCreateUnderTheRootIsEnough(t *testing.T) {
	parallel(t)
	spec, network, ctx := fastTick.freshRoot(), servers.NewNetwork(t), boundedContext(t)
	nodes := openTree(t, spec)
	spec.User, spec.Password = "worker", password
	_, err := nodes.conn.Create(nodes.root, nil, zk.FlagPersistent, zk.WorldACL(zk.PermAdmin))
	require.NoError(t, err)
	_, err = locker.Open(ctx, spec.Store(t))
	require.ErrorIs(t, err, locker.ErrRefused)
	assert.ErrorContains(t, err, nodes.root)

	_, err = nodes.conn.SetACL(nodes.root, zk.DigestACL(zk.PermCreate, spec.User, spec.Password), -1)
	require.NoError(t, err)
	l := open(t, spec.Through(network))
	c := holdAndWait(t, l, open(t, spec), "key")
	network.ResetConnections() // the credentials are sent again
	requireWorks(t, l)
	c.requireSurvived(t)
	ran, err := l.Once(ctx, "tick", time.Now(), func(context.Context) error { return nil })
	require.NoError(t, err)
	assert.True(t, ran)
	require.NoError(t, l.Revoke(ctx, "key"))
	eventually(t, "the holder is revoked", func() bool { return c.next().Err() != nil })

	_, _, err = nodes.conn.Children(nodes.root + "/locks")
	assert.ErrorIs(t, err, zk.ErrNoAuth)
}
