package redistest

import (
	"bytes"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/integration_test/setups"
	"github.com/joblock/joblock/locker"
)

func TestJobSurvivesARestartThatANewProcessSeesFirst(t *testing.T) {
	t.Parallel()
	for name, snapshot := range map[string]bool{"empty": false, "old snapshot": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, server := standalone(t, servers.RedisOptions{})
			holder, network := r.openApart()
			if snapshot {
				r.do(server, "SAVE")
			}
			lease := r.lock(holder, key)

			began := time.Now()
			network.Refuse()
			server.Kill()
			server.Start()
			require.Empty(t, r.field(server, "k:"+key))
			require.Equal(t, snapshot, r.field(server, "epoch") != "")

			var log bytes.Buffer
			newcomer := r.open(locker.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
			entered := r.succeed(lease, newcomer)
			r.awaitLine(server, 0, 1)
			network.Heal()
			r.awaitLine(server, 1, 1)
			t.Logf("lease taken up again after %v", time.Since(began))

			assert.ErrorIs(t, r.tryErr(newcomer, key), locker.ErrBusy)
			r.recovered(began)
			require.NoError(t, lease.Unlock())
			entered()
			require.NoError(t, newcomer.Close())
			assert.Equal(t, 1, strings.Count(log.String(), "may have forgotten running jobs"))
			assert.Contains(t, log.String(), "redislock.Disposable")
		})
	}
}

func TestHolderThatMissesARestartIsToldBeforeAnotherEnters(t *testing.T) {
	t.Parallel()
	r, server := standalone(t, servers.RedisOptions{})
	holder, network := r.openApart()
	lease := r.lock(holder, key)

	began := time.Now()
	network.Refuse()
	server.Kill()
	server.Start()
	require.Empty(t, r.field(server, "k:"+key))
	r.succeed(lease, r.open(shortTTL))() // its own lease time would be too short a pause
	r.recovered(began)
	assert.ErrorContains(t, r.lost(lease), "not renewed in time")
	network.Heal()
	r.works(holder)
}

func TestPauseIsCountedFromTheServersStart(t *testing.T) {
	t.Parallel()
	server := servers.StartRedis(t, servers.RedisOptions{})
	young := newFixture(t, setups.OfRedis(server))
	l := young.open()
	require.Positive(t, young.pauseLeft(server))
	lease, err := l.TryLock(young.ctx, key)
	require.NoError(t, err, "TryLock waits the pause out")
	require.NoError(t, lease.Unlock())
	require.Negative(t, young.pauseLeft(server))

	time.Sleep(2 * time.Second) // Redis tells its uptime in whole seconds
	old := newFixture(t, setups.OfRedis(server))
	old.open()
	assert.Negative(t, old.pauseLeft(server))
}

func TestPauseLastsForTheLongestRecordedLeaseTime(t *testing.T) {
	t.Parallel()
	r, server := standalone(t, servers.RedisOptions{})
	require.NoError(t, r.open(locker.WithTTL(time.Hour)).Close())
	r.do(server, "SAVE")
	server.Kill()
	server.Start()
	r.open()
	assert.Greater(t, r.pauseLeft(server), time.Hour-waitTimeout)
}
