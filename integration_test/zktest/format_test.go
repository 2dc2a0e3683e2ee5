package zktest

import (
	"context"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/locker"
)

const (
	fixtureKey  = ".mail/é 1.a_b-c:d"
	fixtureName = "/%2Email%2F%C3%A9%201.a_b-c:d"
)

// fence is that of a lease on the claim at this path, as docs/internals/zookeeper.md gives it.
func (r tree) fence(claim string) int64 {
	_, locks := r.get("/locks")
	_, stat := r.get(claim)
	return (locks.Ctime*1000 + stat.Czxid) << 8
}

func TestFormatOneIsRead(t *testing.T) {
	parallel(t)
	spec, ctx := fastTick.freshRoot(), boundedContext(t)
	nodes := openTree(t, spec)
	nodes.create("", "", zk.FlagPersistent)
	nodes.create("/format", "1", zk.FlagPersistent)
	for _, name := range []string{"/locks", "/marks", "/locks" + fixtureName} {
		nodes.create(name, "", zk.FlagPersistent)
	}
	nodes.create("/marks"+fixtureName, "1700000000000000", zk.FlagPersistent)
	claim := nodes.create("/locks"+fixtureName+"/ABCDEFGHIJKLMNOP.7-1-", "live 1700000000123 old host:1", zk.FlagEphemeralSequential)
	fence := nodes.fence(claim)

	l := open(t, spec)
	_, err := l.TryLock(ctx, fixtureKey)
	require.ErrorIs(t, err, locker.ErrBusy)
	infos, err := l.List(ctx, ".mail/")
	require.NoError(t, err)
	assert.Equal(t, []locker.Info{{Key: fixtureKey, Holder: "old host:1", Since: time.UnixMilli(1700000000123), Fence: fence, Limit: 1}}, infos)
	require.NoError(t, l.Revoke(ctx, fixtureKey))
	record, _ := nodes.get(claim)
	assert.Equal(t, "revoked 1700000000123 old host:1", record)

	nodes.deleteAll(claim)
	for seconds, want := range []bool{false, true} {
		ran, err := l.Once(ctx, fixtureKey, time.Unix(1700000000+int64(seconds), 0), func(ctx context.Context) error {
			lease, _ := locker.FromContext(ctx)
			assert.Greater(t, lease.Fence(), fence)
			return nil
		})
		require.NoError(t, err)
		assert.Equal(t, want, ran)
	}
	mark, _ := nodes.get("/marks" + fixtureName)
	assert.Equal(t, "1700000001000000", mark)
}

func TestFormatOneIsWritten(t *testing.T) {
	parallel(t)
	spec := fastTick.freshRoot()
	lease, nodes := lock(t, open(t, spec, locker.WithHolder("new host:2")), fixtureKey), openTree(t, spec)
	format, _ := nodes.get("/format")
	assert.Equal(t, "1", format)
	line := nodes.line(fixtureName[1:])
	require.Len(t, line, 1)
	assert.Regexp(t, `/[A-Z0-9]{16}\.1-1-0000000000$`, line[0])
	record, stat := nodes.get(line[0])
	assert.Equal(t, "live 0 new host:2", record)
	assert.NotZero(t, stat.EphemeralOwner)
	assert.Equal(t, nodes.fence(line[0]), lease.Fence())
}

func TestNewerFormatIsRefused(t *testing.T) {
	parallel(t)
	spec := fastTick.freshRoot()
	nodes := openTree(t, spec)
	nodes.create("", "", zk.FlagPersistent)
	nodes.create("/format", "2", zk.FlagPersistent)
	_, err := locker.Open(t.Context(), spec.Store(t))
	require.ErrorIs(t, err, locker.ErrRefused)
	assert.ErrorContains(t, err, `format "2"`)
	assert.Equal(t, []string{"format"}, nodes.children(""))
}
