package mysqltest

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/locker"
)

// delayFirst is a tap that cuts off the first statement with this prefix. The
// function makes that statement arrive.
func (s *fixture) delayFirst(prefix string) (tap func(*statement), land func()) {
	kept := make(chan func(), 1)
	return onFirst(prefix, func(st *statement) { kept <- s.cutOff(st) }), func() {
		s.until("the statement has been sent", func() bool { return len(kept) > 0 })
		(<-kept)()
	}
}

func TestLostReplyChangesNothing(t *testing.T) {
	for name, prefix := range map[string]string{"join": joining, "renewal": renewing, "release": leaving} {
		t.Run(name, func(t *testing.T) {
			s := newFixture(t)
			lost := make(chan struct{}, 1)
			l := s.openOn(s.tapped(onFirst(prefix, func(st *statement) {
				s.cutOff(st)()
				lost <- struct{}{}
			})), locker.WithTTL(longTTL))
			lease, err := l.TryLock(s.ctx, "key")
			require.NoError(t, err)
			s.awaitRenewal("key")
			require.NoError(t, lease.Unlock())
			assert.Len(t, lost, 1)
			assert.Zero(t, s.number("SELECT COUNT(*) FROM joblock WHERE max_holders > 0"))
		})
	}
}

func TestJoinThatLandsAfterTheReleaseHoldsNothing(t *testing.T) {
	s := newFixture(t)
	tap, land := s.delayFirst(joining)
	l := s.openOn(s.tapped(tap), locker.WithTTL(longTTL))
	require.NoError(t, s.lock(l, "key").Unlock())
	land()
	assert.Zero(t, s.number("SELECT COUNT(*) FROM joblock WHERE max_holders > 0"))
}

// The server's clock stops when a statement starts, so one that has waited
// for a row writes an expiry from the past.
func TestLateRenewalNeverShortensALease(t *testing.T) {
	s := newFixture(t)
	session := s.session(s.gorm())
	claim := locker.Claim{ID: 1, Key: "key", Limit: 1}
	answer, err := session.Try(s.ctx, claim)
	require.NoError(t, err)
	claim.Fence, claim.Held = answer.Fence, true

	s.exec("UPDATE joblock SET expires = '2999-01-01' WHERE max_holders > 0")
	_, err = session.Renew(s.ctx, []locker.Claim{claim})
	require.NoError(t, err)
	assert.EqualValues(t, 2999, s.number("SELECT YEAR(expires) FROM joblock WHERE max_holders > 0"))
}

// A TryLock finds the key free, joins just behind a rival and withdraws. Its
// connection breaks with the deletion under way, and then the rival leaves.
func TestWithdrawalThatLandsLateTakesNoHoldersRow(t *testing.T) {
	s := newFixture(t)
	rival := s.session(s.gorm())
	claim := locker.Claim{ID: 1, Key: "key", Limit: 1}
	overtake := onFirst(joining, func(*statement) {
		_, err := rival.Try(s.ctx, claim)
		assert.NoError(t, err)
	})
	keep, land := s.delayFirst(leaving)
	leave := onFirst(leaving, func(*statement) { assert.NoError(t, rival.Release(s.ctx, claim)) })
	l := s.openOn(s.tapped(func(st *statement) {
		overtake(st)
		keep(st)
		leave(st)
	}), locker.WithTTL(longTTL))

	s.requireBusy(l, "key")
	land()
	s.requireWorks(l, s.open(locker.WithTTL(longTTL)), "key")
}
