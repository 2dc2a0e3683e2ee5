package zktest

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/locker"
)

func TestHolderIsToldBeforeASessionShorterThanAskedForExpires(t *testing.T) {
	atEachTick(t, func(t *testing.T, tk tick) { expire(t, tk, time.Minute, longestSession) })
}

func TestHolderIsToldBeforeASessionLongerThanAskedForExpires(t *testing.T) {
	atEachTick(t, func(t *testing.T, tk tick) { expire(t, tk, time.Second, tk.shortestSession) })
}

func expire(t *testing.T, tk tick, asked, granted time.Duration) {
	spec, network := tk.freshRoot(), servers.NewNetwork(t)
	holder, waiter := open(t, spec.Through(network), locker.WithTTL(asked)), open(t, spec)
	require.Equal(t, granted, holder.TTL())

	c := holdAndWait(t, holder, waiter, "key")
	time.Sleep(2 * time.Second)
	require.NoError(t, c.lease.Err())
	network.BlackHole(servers.Both)
	c.requireToldFirst(t, time.Now())
	assert.Positive(t, network.Traffic().Swallowed)

	// The same Locker goes on in a new session, wake-up included.
	network.Heal()
	requireWorks(t, holder)
	holdAndWait(t, waiter, holder, "key").requireSurvived(t)
}

// Each attempt to reconnect renews the session, though its reply never comes.
func TestKeyIsFreedWhenOnlyRepliesAreLost(t *testing.T) {
	atEachTick(t, func(t *testing.T, tk tick) {
		spec, network := tk.freshRoot(), servers.NewNetwork(t)
		c := holdAndWait(t, open(t, spec.Through(network)), open(t, spec), "key")
		network.BlackHole(servers.Replies)
		defer network.Heal()
		fault := time.Now()
		c.requireToldFirst(t, fault)
		assert.Less(t, c.next().at.Sub(fault), 2*locker.DefaultTTL, "the session was left to expire")
		assert.Positive(t, network.Traffic().Swallowed)
	})
}

func TestCheckNamesTheSettingThatChangesTheLeaseTime(t *testing.T) {
	for asked, want := range map[time.Duration]string{
		time.Second:    `^\[minSessionTimeout raises the lease time from 1s to 4s`,
		longestSession: `^\[\]$`,
		time.Minute:    `^\[maxSessionTimeout cuts the lease time from 1m0s to 10s`,
	} {
		health, err := open(t, usualTick.freshRoot(), locker.WithTTL(asked)).Check(t.Context())
		require.NoError(t, err)
		assert.Regexp(t, want, fmt.Sprint(health.Weaknesses))
	}
}

func TestWaiterWhoseSessionExpiresJoinsTheLineAgain(t *testing.T) {
	atEachTick(t, func(t *testing.T, tk tick) {
		spec, network := tk.freshRoot(), servers.NewNetwork(t)
		c := holdAndWait(t, open(t, spec), open(t, spec.Through(network), locker.WithTTL(tk.shortestSession)), "key")
		nodes := openTree(t, spec)

		network.BlackHole(servers.Both)
		nodes.awaitChildren("/locks/key", 1)
		network.Heal()
		healed := time.Now()
		nodes.awaitChildren("/locks/key", 2)
		t.Logf("recovered in %v", time.Since(healed))
		c.requireSurvived(t)
	})
}

func TestReleaseWhileTheWaiterIsDisconnectedWakesIt(t *testing.T) {
	atEachTick(t, func(t *testing.T, tk tick) {
		spec, network := tk.freshRoot(), servers.NewNetwork(t)
		c := holdAndWait(t, open(t, spec), open(t, spec.Through(network)), "key")
		network.Refuse()
		require.NoError(t, c.lease.Unlock())
		healed := time.Now()
		network.Heal()
		wait := c.next().at.Sub(healed)
		assert.Positive(t, wait)
		t.Logf("recovered in %v", wait)
	})
}
