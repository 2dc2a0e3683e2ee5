package zktest

import (
	"context"
	"crypto/rand"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/setups"
	"github.com/joblock/joblock/locker"
)

// waitTimeout is under the minute after which a waiter looks for itself, so a
// missed wake-up fails a test.
const waitTimeout = 45 * time.Second

var (
	discard = slog.New(slog.DiscardHandler)
	quiet   = locker.WithLogger(discard)
)

func boundedContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
	t.Cleanup(cancel)
	return ctx
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for began := time.Now(); !holds(); time.Sleep(50 * time.Millisecond) {
		require.Less(t, time.Since(began), waitTimeout, "waiting until %s", what)
	}
}

func open(t *testing.T, spec setups.Spec, opts ...locker.Option) *locker.Locker {
	t.Helper()
	return spec.Open(t, append(opts, quiet)...)
}

// openSession returns a session that makes no call but those of the test.
func openSession(t *testing.T, store locker.Store) locker.Session {
	t.Helper()
	s, err := store.Open(boundedContext(t), locker.SessionConfig{
		ID: rand.Text()[:16], Holder: "zktest", TTL: locker.DefaultTTL, Timeout: waitTimeout / 2, Logger: discard,
		Admit: func(locker.ClaimID, int64) {}, Recheck: func() {},
	})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	return s
}

// try returns the claim as a Locker would pass it to Renew.
func try(t *testing.T, s locker.Session, claim locker.Claim, want locker.Standing) locker.Claim {
	t.Helper()
	answer, err := s.Try(boundedContext(t), claim)
	require.NoError(t, err)
	require.Equal(t, want, answer.Standing)
	claim.Fence = answer.Fence
	return claim
}

func lock(t *testing.T, l *locker.Locker, key string) *locker.Lease {
	t.Helper()
	return lockLater(t, l, key)().Lease
}

type entry struct {
	*locker.Lease
	at time.Time
}

// lockLater starts to lock, and returns a function that waits for the lease.
func lockLater(t *testing.T, l *locker.Locker, key string) func() entry {
	var e entry
	var err error
	ctx, done := boundedContext(t), make(chan struct{})
	go func() {
		defer close(done)
		e.Lease, err = l.Lock(ctx, key)
		e.at = time.Now()
	}()
	t.Cleanup(func() {
		if <-done; err == nil {
			_ = e.Unlock() // or Close would wait for it; it may have been lost
		}
	})
	return func() entry {
		t.Helper()
		<-done
		require.NoError(t, err)
		return e
	}
}

// A holderAndWaiter is a holder, and a waiter of another Locker in line behind it.
type holderAndWaiter struct {
	holder *locker.Locker
	lease  *locker.Lease
	told   chan time.Time
	next   func() entry
}

func holdAndWait(t *testing.T, holder, waiter *locker.Locker, key string) holderAndWaiter {
	t.Helper()
	c := holderAndWaiter{holder: holder, lease: lock(t, holder, key), told: make(chan time.Time, 1)}
	context.AfterFunc(c.lease.Context(), func() { c.told <- time.Now() })
	c.next = lockLater(t, waiter, key)
	eventually(t, "the waiter is in line", func() bool {
		infos, err := waiter.List(t.Context(), key)
		require.NoError(t, err)
		return len(infos) == 1 && infos[0].Waiting == 1
	})
	return c
}

// requireToldFirst waits for the waiter to enter after a fault that costs the
// holder its lease, and has it unlock.
func (c holderAndWaiter) requireToldFirst(t *testing.T, fault time.Time) {
	t.Helper()
	next, ttl := c.next(), c.holder.TTL()
	require.ErrorIs(t, context.Cause(c.lease.Context()), locker.ErrLost)
	notice := next.at.Sub(<-c.told)
	t.Logf("lease time %v: told %v before the next holder; recovered in %v", ttl, notice, next.at.Sub(fault))
	assert.GreaterOrEqual(t, notice, ttl/5)
	assert.Greater(t, next.Fence(), c.lease.Fence())
	assert.ErrorIs(t, c.lease.Unlock(), locker.ErrLost)
	require.NoError(t, next.Unlock())
}

// requireSurvived unlocks after a fault that the holder should not have noticed.
func (c holderAndWaiter) requireSurvived(t *testing.T) {
	t.Helper()
	unlocked := time.Now()
	require.NoError(t, c.lease.Unlock())
	next := c.next()
	assert.True(t, next.at.After(unlocked), "the waiter entered beside the holder")
	assert.Greater(t, next.Fence(), c.lease.Fence())
}

// requireWorks takes and frees a key, which rides out what is left of a fault.
func requireWorks(t *testing.T, l *locker.Locker) {
	t.Helper()
	require.NoError(t, lock(t, l, rand.Text()).Unlock())
}
