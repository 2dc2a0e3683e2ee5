package redistest

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/integration_test/setups"
	"github.com/joblock/joblock/locker"
)

const otherSession = "ABCDEFGHIJKLMNOP"

func TestFormat1WrittenByHandIsHonoured(t *testing.T) {
	t.Parallel()
	server := servers.StartRedis(t, servers.RedisOptions{})
	r := newFixture(t, setups.OfRedis(server))
	now, info := time.Now().Truncate(time.Millisecond), server.Admin.InfoMap(r.ctx)
	later := now.Add(time.Hour)
	fence := later.UnixMicro() // ahead of the clock, so that only the counter can explain a higher one
	r.do(server, "HSET", r.hash,
		"format", 1, "epoch", now.UnixMicro(), "fence", fence,
		"replid", info.Item("Replication", "master_replid"),
		"server", info.Item("Server", "run_id")+" "+info.Item("Replication", "master_replid2"),
		"s:"+otherSession, fmt.Sprint(later.UnixMilli(), " 7 an earlier release"),
		"k:"+key, fmt.Sprintf("%[1]s.1 %[2]d 1 %[4]d %[5]d h\n%[1]s.2 %[3]d 1 %[4]d %[5]d w\n",
			otherSession, fence-1, fence, later.UnixMilli(), now.UnixMilli()),
		"m:nightly", now.UnixMicro())

	l := r.open()
	assert.Empty(t, r.field(server, "pause"))
	assert.ErrorIs(t, r.tryErr(l, key), locker.ErrBusy)
	infos, err := l.List(r.ctx, "")
	require.NoError(t, err)
	assert.Equal(t, []locker.Info{{Key: key, Holder: "an earlier release", Since: now, Fence: (fence - 1) * 256, Limit: 1, Waiting: 1}}, infos)
	assert.Greater(t, r.lock(l, "free").Fence(), fence*256)
	for _, tick := range []time.Time{now, now.Add(time.Microsecond)} {
		ran, err := l.Once(r.ctx, "nightly", tick, func(context.Context) error { return nil })
		require.NoError(t, err)
		assert.Equal(t, tick.After(now), ran)
	}
}

func TestFormat1IsWhatIsWritten(t *testing.T) {
	t.Parallel()
	r, server := standalone(t, servers.RedisOptions{})
	l := r.open(locker.WithHolder("worker one"))
	lease := r.lock(l, key)
	_, err := l.Once(r.ctx, "nightly", time.UnixMicro(1234), func(context.Context) error { return nil })
	require.NoError(t, err)

	stored := server.Admin.HGetAll(r.ctx, r.hash).Val()
	want := map[string]string{
		"format": `1`, "epoch": `\d{16}`, "fence": `\d{16}`, "longest": `10001 \d{13}`,
		"replid": `[0-9a-f]{40}`, "server": `[0-9a-f]{40} 0{40}`, "m:nightly": `1234`,
		"k:" + key:                   fmt.Sprintf(`[A-Z0-9]{16}\.1 %d 1 \d{13} \d{13} h\n`, lease.Fence()/256),
		"s:" + stored["k:"+key][:16]: `\d{13} \d+ worker one`,
	}
	assert.Len(t, stored, len(want))
	for field, pattern := range want {
		assert.Regexp(t, "^"+pattern+"$", stored[field], field)
	}
}

func TestNewerFormatIsRefusedAndLeftAlone(t *testing.T) {
	t.Parallel()
	r, server := standalone(t, servers.RedisOptions{})
	running := r.open()
	r.do(server, "HSET", r.hash, "format", 2, "k:"+key, "something new")
	before := server.Admin.HGetAll(r.ctx, r.hash).Val()

	_, err := locker.Open(r.ctx, r.spec.Store(t))
	assert.ErrorIs(t, err, locker.ErrRefused)
	assert.ErrorContains(t, err, "format 2")
	_, err = running.Lock(r.ctx, key)
	assert.ErrorIs(t, err, locker.ErrRefused)
	assert.Equal(t, before, server.Admin.HGetAll(r.ctx, r.hash).Val())
}

func TestWhatDeadProcessesLeaveIsSwept(t *testing.T) {
	t.Parallel()
	r, server := standalone(t, servers.RedisOptions{})
	past, future := time.Now().Add(-time.Minute).UnixMilli(), time.Now().Add(time.Hour).UnixMilli()
	row := func(expiry int64) string { return fmt.Sprintf("%s.1 1 2 %d 1 h\n", otherSession, expiry) }
	r.do(server, "HSET", r.hash, "k:live", row(past)+row(future), "s:live", fmt.Sprint(future, " 0 label"), "m:old", 1)
	kept := server.Admin.HKeys(r.ctx, r.hash).Val()
	var dead []any
	for i := range 2000 {
		dead = append(dead, fmt.Sprint("k:", i), row(past), fmt.Sprint("s:", i), fmt.Sprint(past, " 0 label"), fmt.Sprint("x:", i), past)
	}
	require.NoError(t, server.Admin.HSet(r.ctx, r.hash, dead...).Err())

	l := r.open()
	r.until("the sweep", func() bool { return server.Admin.HLen(r.ctx, r.hash).Val() <= int64(len(kept)+1) })
	require.NoError(t, l.Close())
	assert.ElementsMatch(t, kept, server.Admin.HKeys(r.ctx, r.hash).Val())
}

func TestListReadsEveryPage(t *testing.T) {
	t.Parallel()
	r, server := standalone(t, servers.RedisOptions{})
	const keys = 5000
	var lines []any
	for i := range keys {
		lines = append(lines, fmt.Sprint("k:", i), fmt.Sprintf("%s.%d 1 1 %d 1 h\n", otherSession, i, time.Now().Add(time.Hour).UnixMilli()))
	}
	require.NoError(t, server.Admin.HSet(r.ctx, r.hash, lines...).Err())
	infos, err := r.open().List(r.ctx, "")
	require.NoError(t, err)
	assert.Len(t, infos, keys)
}
