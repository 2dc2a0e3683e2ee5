package mysqltest

import (
	"log/slog"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/gormlock"
	"github.com/joblock/joblock/locker"
)

func TestRenewalReportsAWaiterFromBeforeAFailoverLost(t *testing.T) {
	p := newPair(t)
	l, waiter := p.open(), p.session(p.gorm())
	p.lock(l, "key")
	claim := locker.Claim{ID: 1, Key: "key", Limit: 1, Queue: true}
	answer, err := waiter.Try(p.ctx, claim)
	require.NoError(t, err)
	claim.Fence = answer.Fence
	p.stopReplicating()
	p.failOver()
	renewal, err := waiter.Renew(p.ctx, []locker.Claim{claim})
	require.NoError(t, err)
	assert.Equal(t, []locker.ClaimID{1}, renewal.Lost)
}

func TestConnectionThatFindsItselfOnAnotherServerPauses(t *testing.T) {
	s := newFixtureOnOwnServer(t)
	l := s.open()
	require.NoError(t, s.lock(l, "key").Unlock())
	// As when a proxy moves the connection. MySQL's server_uuid cannot be changed.
	s.exec("UPDATE joblock SET holder = 'the server before' WHERE claim = 'server'")
	s.admin("SET GLOBAL server_id = 99")
	s.lock(l, "key")
	assert.Positive(t, s.number("SELECT fence FROM joblock WHERE claim = 'server'"))
}

func TestWaiterFromBeforeAFailoverIsNotAdmitted(t *testing.T) {
	p := newPair(t)
	told := make(chan string, 16)
	waiter, err := gormlock.New(p.gorm()).Open(p.ctx, locker.SessionConfig{
		ID: "waiter", TTL: waitTimeout, Timeout: waitTimeout, Logger: slog.Default(),
		Admit: func(locker.ClaimID, int64) { told <- "admit" }, Recheck: func() { told <- "recheck" },
	})
	require.NoError(t, err)
	defer func() { assert.NoError(t, waiter.Close()) }()
	for _, session := range []locker.Session{p.session(p.gorm()), waiter} {
		_, err := session.Try(p.ctx, locker.Claim{ID: 1, Key: "key", Limit: 1, Queue: true})
		require.NoError(t, err)
	}
	p.stopReplicating()
	p.onReplica("DELETE FROM " + p.spec.Database + ".joblock WHERE max_holders > 0 AND claim NOT LIKE 'waiter%'")
	p.failOver()
	assert.Equal(t, "recheck", <-told)
}

func TestIdleLockerPausesWhenItsServerBecomesThePrimaryAgain(t *testing.T) {
	p := newPair(t)
	idle := p.open()
	p.admin("SET GLOBAL read_only = 1")
	p.stopReplicating()
	p.address.MoveTo(p.replica.Addr)
	cfg := p.config()
	cfg.Addr = p.replica.Addr
	lease := p.lock(p.openOn(p.connect(cfg)), "key")

	p.admin("UPDATE " + p.spec.Database + ".joblock SET holder = 'the replica' WHERE claim = 'server'") // all that it got to replicate
	p.replica.Kill()
	p.admin("SET GLOBAL read_only = 0")
	p.address.MoveTo(p.server.Addr)
	assert.NoError(t, <-p.enterAfter(lease, idle))
}
