package zktest

import (
	"bytes"
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/locker"
)

// A flaky is a Locker whose network fails.
type flaky struct {
	*locker.Locker
	network *servers.Network
	other   *locker.Locker
	nodes   tree
}

// withFlakyNetwork keeps a second lease, which shows that the session lived on:
// what is gone was deleted, and did not expire.
func withFlakyNetwork(t *testing.T, test func(*testing.T, flaky)) {
	atEachTick(t, func(t *testing.T, tk tick) {
		spec, network := tk.freshRoot(), servers.NewNetwork(t)
		f := flaky{open(t, spec.Through(network)), network, open(t, spec), openTree(t, spec)}
		bystander := lock(t, f.Locker, "bystander")
		test(t, f)
		assert.NoError(t, bystander.Unlock())
	})
}

// loseReplies swallows replies from now until the server shows that the call was applied.
func (f flaky) loseReplies(t *testing.T, call func(), childrenAfter int) (children []string) {
	t.Helper()
	f.network.BlackHole(servers.Replies)
	call()
	children = f.nodes.awaitChildren("/locks/key", childrenAfter)
	eventually(t, "the reply is lost", func() bool { return f.network.Traffic().Swallowed > 0 })
	return children
}

func TestLockFindsItsNodeAfterALostReply(t *testing.T) {
	withFlakyNetwork(t, func(t *testing.T, f flaky) {
		var locked func() entry
		made := f.loseReplies(t, func() { locked = lockLater(t, f.Locker, "key") }, 1)
		f.network.Heal()
		healed := time.Now()

		lease := locked()
		t.Logf("recovered in %v", lease.at.Sub(healed))
		assert.Equal(t, made, f.nodes.children("/locks/key"))
		infos, err := f.other.List(t.Context(), "key")
		require.NoError(t, err)
		require.Len(t, infos, 1)
		assert.Equal(t, infos[0].Fence, lease.Fence())
	})
}

func TestTryLockLeavesNothingAfterALostReply(t *testing.T) {
	withFlakyNetwork(t, func(t *testing.T, f flaky) {
		failed := make(chan error, 1)
		f.loseReplies(t, func() {
			go func() {
				_, err := f.TryLock(t.Context(), "key")
				failed <- err
			}()
		}, 1)
		f.network.Refuse()
		err := <-failed
		require.Error(t, err)
		assert.NotErrorIs(t, err, locker.ErrBusy)

		f.network.Heal()
		healed := time.Now()
		t.Logf("recovered in %v", lockLater(t, f.other, "key")().at.Sub(healed))
	})
}

func TestUnlockRepeatedAfterALostReplySparesTheNextHolder(t *testing.T) {
	withFlakyNetwork(t, func(t *testing.T, f flaky) {
		lease, unlocked := lock(t, f.Locker, "key"), make(chan error, 1)
		f.loseReplies(t, func() { go func() { unlocked <- lease.Unlock() }() }, 0)
		next := lock(t, f.other, "key")
		f.network.Heal()
		healed := time.Now()
		assert.NotErrorIs(t, <-unlocked, locker.ErrLost)
		requireWorks(t, f.Locker)
		t.Logf("recovered in %v", time.Since(healed))

		_, err := f.TryLock(t.Context(), "key")
		assert.ErrorIs(t, err, locker.ErrBusy)
		assert.NoError(t, next.Unlock())
	})
}

func TestCreateThatArrivesAfterItsCallerLeftIsUndone(t *testing.T) {
	withFlakyNetwork(t, func(t *testing.T, f flaky) {
		_, before := f.nodes.get("/locks")
		f.network.Hold(servers.Requests)
		ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		defer cancel()
		_, err := f.TryLock(ctx, "key")
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.Positive(t, f.network.Traffic().Held)

		f.network.Heal()
		eventually(t, "the create has landed", func() bool {
			_, now := f.nodes.get("/locks")
			return now.Version > before.Version
		})
		f.nodes.awaitChildren("/locks/key", 0)
	})
}

// The claim's node is made, the read of the line fails, and the repeated read
// finds a claim that may not wait and that no call is asking about.
func TestClaimWhoseLookFailedIsStillDeleted(t *testing.T) {
	parallel(t)
	spec := fastTick.freshRoot()
	var looks atomic.Int64
	cutter := &tap{pass: func(op uint32, request []byte) bool {
		return op != opChildren || !bytes.Contains(request, []byte("/locks/key")) || looks.Add(1) > 1
	}}
	s, ctx := openSession(t, cutter.store(spec)), boundedContext(t)
	holder := try(t, s, locker.Claim{ID: 1, Key: "key", Limit: 1}, locker.Held)
	second := locker.Claim{ID: 2, Key: "key", Limit: 1}
	_, err := s.Try(ctx, second)
	require.Error(t, err)
	eventually(t, "the line is read again", func() bool { return looks.Load() > 1 })

	require.NoError(t, s.Release(ctx, second))
	require.NoError(t, s.Release(ctx, holder))
	assert.Empty(t, openTree(t, spec).children("/locks/key"))
}
