package mysqltest

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/locker"
)

func (s *fixture) requireBroken(l *locker.Locker, key string) error {
	s.Helper()
	_, err := l.TryLock(s.ctx, key)
	require.Error(s, err)
	require.NotErrorIs(s, err, locker.ErrBusy)
	return err
}

// The lease time outlasts a restart however busy the machine is.
func TestLeaseAndLineSurviveARestart(t *testing.T) {
	s := newFixtureOnOwnServer(t)
	a, b := s.open(locker.WithTTL(waitTimeout)), s.open(locker.WithTTL(waitTimeout))
	lease := s.lock(a, "key")
	entered := s.wait(b, "key")
	s.awaitInLine(2)

	s.server.Kill()
	assert.NotErrorIs(t, s.requireBroken(b, "other"), locker.ErrRefused)
	s.server.Start()
	back := time.Now()
	s.lock(b, "other")
	s.recovered(back)

	s.requireBusy(s.open(locker.WithTTL(longTTL)), "key")
	s.awaitRenewal("key")
	require.NoError(t, lease.Unlock())
	assert.Greater(t, entered().Fence(), lease.Fence())
}

func TestLongOutageEndsTheLeaseAndWorkResumes(t *testing.T) {
	s := newFixtureOnOwnServer(t)
	a, b := s.open(), s.open()
	lease := s.lock(a, "key")
	entered := s.wait(b, "key")
	s.awaitInLine(2)

	s.server.Kill()
	assert.ErrorContains(t, s.awaitLoss(lease), "the store's last error")
	assert.ErrorIs(t, lease.Unlock(), locker.ErrLost)
	s.server.Start()
	back := time.Now()
	next := entered()
	s.recovered(back)
	assert.Greater(t, next.Fence(), lease.Fence())
	s.awaitRenewal("key")
	assert.NoError(t, next.Err())
}

func TestKilledConnectionsGoUnnoticed(t *testing.T) {
	s := newFixture(t)
	a, b := s.open(), s.open()
	lease := s.lock(a, "key")
	entered := s.wait(b, "key")
	s.awaitListeners(1)

	connections := s.table(s.server.Admin, "SELECT id FROM information_schema.processlist WHERE db = ?", s.spec.Database)
	killed := 0
	for _, c := range connections {
		if _, err := s.server.Admin.ExecContext(s.ctx, "KILL "+c["id"]); err == nil { // some end by themselves
			killed++
		}
	}
	require.GreaterOrEqual(t, killed, 5)
	fault := time.Now()
	other, err := a.TryLock(s.ctx, "other")
	require.NoError(t, err)
	s.recovered(fault)
	require.NoError(t, other.Unlock())

	s.awaitRenewal("key")
	s.awaitWakeLocks(2)
	s.awaitListeners(1)
	require.NoError(t, lease.Unlock())
	assert.Greater(t, entered().Fence(), lease.Fence())
}

func TestReadOnlyServerEndsLeasesInTimeAndWorkResumes(t *testing.T) {
	s := newFixtureOnOwnServer(t)
	a, b := s.open(), s.open()
	lease := s.lock(a, "key")
	s.admin("SET GLOBAL read_only = 1")
	assert.ErrorContains(t, s.requireBroken(b, "other"), "read-only")
	entered := s.wait(b, "key")

	assert.ErrorContains(t, s.awaitLoss(lease), "read-only")
	assert.Positive(t, s.number("SELECT COUNT(*) FROM joblock WHERE max_holders > 0 AND expires > ?", time.Now().UTC()), "told before the row ran out")
	assert.ErrorIs(t, lease.Unlock(), locker.ErrLost)
	s.admin("SET GLOBAL read_only = 0")
	back := time.Now()
	assert.Greater(t, entered().Fence(), lease.Fence())
	s.recovered(back)
}

// After a failover the old primary stays up, read-only, and only new
// connections reach the new one. Here both are one server.
func TestConnectionsToADemotedPrimaryAreReplaced(t *testing.T) {
	s := newFixture(t)
	demote := make(chan struct{}, 1)
	l := s.openOn(s.tapped(func(st *statement) {
		if st.is(joining) && len(demote) > 0 {
			<-demote
			st.text = "SET SESSION TRANSACTION READ ONLY"
		}
	}), locker.WithTTL(longTTL))
	demote <- struct{}{}
	fault := time.Now()
	s.lock(l, "key")
	s.recovered(fault)
	assert.Empty(t, demote)
}

func TestThreeSecondsOfSilenceGoUnnoticed(t *testing.T) {
	s := newFixture(t)
	network := servers.NewNetwork(t)
	l := s.openOn(s.spec.Through(network).Gorm(t))
	lease := s.lock(l, "key")
	s.awaitRenewal("key")

	network.BlackHole(servers.Both)
	time.Sleep(3 * time.Second)
	require.Positive(t, network.Traffic().Swallowed)
	network.Heal()
	back := time.Now()
	s.awaitRenewal("key")
	s.recovered(back)
	assert.NoError(t, lease.Unlock())
}

func TestHolderWhoseRowIsDeletedIsToldAndTheKeyWorks(t *testing.T) {
	for _, statement := range []string{"DELETE FROM joblock WHERE claim <> ''", "DELETE FROM joblock", "TRUNCATE joblock"} {
		t.Run(statement, func(t *testing.T) {
			s := newFixture(t)
			a, b := s.open(locker.WithTTL(waitTimeout)), s.open(locker.WithTTL(waitTimeout))
			lease := s.lock(a, "key")
			entered := s.wait(b, "key")
			s.awaitInLine(2)

			s.exec(statement)
			fault := time.Now()
			assert.ErrorContains(t, s.awaitLoss(lease), "no longer has it")
			next := entered()
			s.recovered(fault)
			assert.Greater(t, next.Fence(), lease.Fence())
			assert.ErrorIs(t, lease.Unlock(), locker.ErrLost)
			s.requireBusy(a, "key")
		})
	}
}
