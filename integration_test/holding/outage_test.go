package holding

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/integration_test/setups"
	"github.com/joblock/joblock/locker"
)

// storeErrors signals a Locker's first failed call.
type storeErrors chan struct{}

func (s storeErrors) Observe(_ context.Context, e locker.Event) {
	if e.Kind == locker.EventStoreError {
		select {
		case s <- struct{}{}:
		default:
		}
	}
}

func TestJobOfFiveLeaseTimesKeepsItsKey(t *testing.T) {
	onEachStore(t, func(t *testing.T, spec setups.Spec) {
		lease := lock(t, spec.Open(t, locker.WithTTL(shortTTL)), key)
		entered := queue(t, spec.Open(t, locker.WithTTL(shortTTL)))
		time.Sleep(5 * shortTTL)
		unlocked := time.Now()
		require.NoError(t, lease.Unlock())
		assert.True(t, entered().at.After(unlocked))
	})
}

func TestCutOffHolderIsToldBeforeAnotherEnters(t *testing.T) {
	t.Parallel()
	for name, direction := range map[string]servers.Direction{"Requests": servers.Requests, "Replies": servers.Replies, "Both": servers.Both} {
		t.Run(name, func(t *testing.T) {
			onEachStore(t, func(t *testing.T, spec setups.Spec) {
				network := servers.NewNetwork(t)
				lease := lock(t, spec.Through(network).Open(t), key)
				entered := queue(t, spec.Open(t))

				cut := time.Now()
				network.BlackHole(direction)
				defer network.Heal()
				select {
				case <-lease.Context().Done():
				case <-time.After(locker.DefaultTTL):
					require.FailNow(t, "the holder was not told")
				}
				told := time.Now()
				assert.ErrorIs(t, context.Cause(lease.Context()), locker.ErrLost)
				assert.Positive(t, network.Traffic().Swallowed)
				go func() { _ = lease.Unlock() }() // as a job would; Close waits for it

				at := entered().at
				t.Logf("told in %v, recovered in %v", told.Sub(cut), at.Sub(cut))
				assert.GreaterOrEqual(t, at.Sub(told), locker.DefaultTTL/5)
			})
		})
	}
}

func TestJobDoesNotNoticeAnOutageOfThreeSeconds(t *testing.T) {
	t.Parallel()
	for name, strike := range map[string]func(*servers.Network){
		"Refused":    func(n *servers.Network) { n.Refuse() },
		"BlackHoled": func(n *servers.Network) { n.BlackHole(servers.Both) },
		"HeldBack":   func(n *servers.Network) { n.Hold(servers.Both) },
	} {
		t.Run(name, func(t *testing.T) {
			onEachStore(t, func(t *testing.T, spec setups.Spec) {
				network := servers.NewNetwork(t)
				lease := lock(t, spec.Through(network).Open(t), key)
				time.Sleep(1900 * time.Millisecond) // the worst moment: a renewal is due

				strike(network)
				time.Sleep(3 * time.Second)
				during := network.Traffic()
				network.Heal()
				assert.True(t, during.Open == 0 || during.Swallowed+during.Held > 0, "the fault did not bite: %+v", during)

				time.Sleep(locker.DefaultTTL - 3*time.Second) // past what was granted before it
				_, err := spec.Open(t).TryLock(t.Context(), key)
				assert.ErrorIs(t, err, locker.ErrBusy)
				assert.NoError(t, lease.Unlock())
			})
		})
	}
}

func TestLockerWorksAgainAfterAnOutageOfThreeLeaseTimes(t *testing.T) {
	onEachStore(t, func(t *testing.T, spec setups.Spec) {
		network := servers.NewNetwork(t)
		store := &pushOnly{Store: spec.Through(network).Store(t)}
		l := open(t, store, locker.WithTTL(shortTTL))
		lease := lock(t, l, key)

		network.BlackHole(servers.Both)
		began := time.Now()
		<-lease.Context().Done()
		assert.ErrorIs(t, lease.Unlock(), locker.ErrLost)
		_, err := l.TryLock(t.Context(), key)
		require.Error(t, err)
		assert.NotErrorIs(t, err, locker.ErrBusy)
		ran := false
		assert.Error(t, l.Do(t.Context(), key, func(context.Context) error { ran = true; return nil }, locker.SkipIfBusy()))
		assert.False(t, ran)
		time.Sleep(3*shortTTL - time.Since(began))
		network.Heal()
		healed := time.Now()

		lease = lock(t, l, key)
		t.Logf("recovered in %v", time.Since(healed))
		time.Sleep(shortTTL + shortTTL/2)
		require.NoError(t, lease.Unlock(), "renewal did not come back")

		store.on.Store(true)
		lease = lock(t, spec.Open(t, locker.WithTTL(longTTL)), key)
		entered := queue(t, l)
		require.NoError(t, lease.Unlock())
		entered()
	})
}

func TestWaiterHearsTheStoresErrorAfterAnOutage(t *testing.T) {
	onEachStore(t, func(t *testing.T, spec setups.Spec) {
		network, failed := servers.NewNetwork(t), make(storeErrors, 1)
		l := spec.Through(network).Open(t, locker.WithObserver(failed))
		network.Refuse()
		defer network.Heal()

		ctx, cancel := context.WithCancel(t.Context())
		go func() {
			<-failed
			cancel()
		}()
		_, err := l.Lock(ctx, key)
		assert.ErrorIs(t, err, context.Canceled)
		assert.NotErrorIs(t, err, locker.ErrBusy)
		assert.ErrorContains(t, err, "the store's last error")
	})
}
