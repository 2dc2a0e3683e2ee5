package holding

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/integration_test/setups"
	"github.com/joblock/joblock/locker"
)

// An overtakingNetwork is a network whose faults strike only the connections made before
// bypass, so that a later request can overtake an earlier one.
type overtakingNetwork struct {
	*servers.Network
	bypass atomic.Bool
}

// openDetour returns a Locker whose connections have all been used already.
func openDetour(t *testing.T, spec setups.Spec, opts ...locker.Option) (*locker.Locker, *overtakingNetwork) {
	d := &overtakingNetwork{Network: servers.NewNetwork(t)}
	spec.Dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
		if d.bypass.Load() {
			return (&net.Dialer{}).DialContext(ctx, network, addr)
		}
		return d.Dial(ctx, network, addr)
	}
	l := spec.Open(t, opts...)
	require.NoError(t, lock(t, l, "warm-up").Unlock())
	time.Sleep(500 * time.Millisecond) // until the store's own tidying is off the wire
	return l, d
}

// deliver lets the held requests arrive, and gives the server time to apply them.
func (d *overtakingNetwork) deliver(t *testing.T) {
	require.Positive(t, d.Traffic().Held, "nothing was held back")
	d.Heal()
	await(t, "the held requests to arrive", func() bool { return d.Traffic().Held == 0 })
	time.Sleep(500 * time.Millisecond)
}

func TestLostReplyToAnAcquireIsNotBusyAgainstItself(t *testing.T) {
	onEachStore(t, func(t *testing.T, spec setups.Spec) {
		l, d := openDetour(t, spec, locker.WithTTL(longTTL))
		other := spec.Open(t)

		d.BlackHole(servers.Replies)
		done := make(chan error, 1)
		go func() { done <- l.Do(t.Context(), key, func(context.Context) error { return nil }) }()
		await(t, "the acquire to be applied", func() bool { return held(t, other) })
		require.Empty(t, done)
		d.Heal()

		await(t, "the job to run", func() bool { return len(done) > 0 })
		require.NoError(t, <-done)
		assert.False(t, held(t, other))
	})
}

func TestLostReplyToAReleaseLeavesNothingHeld(t *testing.T) {
	onEachStore(t, func(t *testing.T, spec setups.Spec) {
		l, d := openDetour(t, spec, locker.WithTTL(longTTL))
		other := spec.Open(t)
		lease := lock(t, l, key)
		entered := queue(t, other)
		time.Sleep(500 * time.Millisecond)

		d.BlackHole(servers.Replies)
		done := make(chan error, 1)
		go func() { done <- lease.Unlock() }()
		next := entered().lease
		require.Empty(t, done)
		d.Heal()

		require.NoError(t, <-done)
		assert.True(t, held(t, other), "the repeated release freed the next holder's key")
		require.NoError(t, next.Unlock())
		again, err := l.TryLock(t.Context(), key)
		require.NoError(t, err)
		assert.NoError(t, again.Unlock())
	})
}

func TestLostReplyToARenewalCostsNothing(t *testing.T) {
	onEachStore(t, func(t *testing.T, spec setups.Spec) {
		l, d := openDetour(t, spec)
		lease := lock(t, l, key)
		d.BlackHole(servers.Replies)
		time.Sleep(2500 * time.Millisecond) // a renewal is due every 2 s at most
		require.Positive(t, d.Traffic().Swallowed)
		d.Heal()
		time.Sleep(locker.DefaultTTL - 2*time.Second)
		require.NoError(t, lease.Unlock())
		assert.False(t, held(t, spec.Open(t)))
	})
}

func TestCancelledAcquireThatIsAppliedLateIsUndone(t *testing.T) {
	onEachStore(t, func(t *testing.T, spec setups.Spec) {
		l, d := openDetour(t, spec, locker.WithTTL(longTTL))
		other := spec.Open(t)

		d.Hold(servers.Replies)
		ctx, cancel := context.WithCancel(t.Context())
		done := make(chan error, 1)
		go func() {
			_, err := l.Lock(ctx, key)
			done <- err
		}()
		await(t, "the acquire to be applied", func() bool { return held(t, other) })
		cancel()
		require.ErrorIs(t, <-done, context.Canceled)
		d.Heal()
		healed := time.Now()
		lock(t, other, key)
		t.Logf("recovered in %v", time.Since(healed))
	})
}

func TestAcquireThatArrivesAfterItsReleaseHoldsNothing(t *testing.T) {
	onEachStore(t, func(t *testing.T, spec setups.Spec) {
		l, d := openDetour(t, spec)

		d.Hold(servers.Requests)
		d.bypass.Store(true)
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		_, err := l.Lock(ctx, key)
		require.ErrorIs(t, err, context.DeadlineExceeded)

		// The held call times out, which is reported only if another fails with it.
		// Calls are sent in order, so the next one follows the release.
		time.Sleep(locker.DefaultTTL / 2)
		require.NoError(t, lock(t, l, "another").Unlock())
		time.Sleep(time.Second)
		d.deliver(t)
		assert.False(t, held(t, spec.Open(t)))
	})
}

func TestRenewalThatArrivesAfterUnlockHoldsNothing(t *testing.T) {
	onEachStore(t, func(t *testing.T, spec setups.Spec) {
		l, d := openDetour(t, spec)
		other := spec.Open(t)
		lease := lock(t, l, key)

		d.Hold(servers.Requests)
		d.bypass.Store(true)
		time.Sleep(2200 * time.Millisecond) // a renewal is due every 2 s at most
		_ = lease.Unlock()                  // it may have to wait for a new connection
		await(t, "the release to be applied", func() bool { return !held(t, other) })
		d.deliver(t)
		assert.False(t, held(t, other))
	})
}
