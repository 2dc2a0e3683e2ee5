package redislock_test

import (
	"crypto/rand"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/redislock"
)

const hash = "joblock:{default}"

// openSession returns a session without a Locker, so that a test decides the order of all calls.
func openSession(t *testing.T, store locker.Store) locker.Session {
	s, err := store.Open(t.Context(), locker.SessionConfig{
		ID: rand.Text()[:16], TTL: locker.DefaultTTL, Timeout: time.Minute, Logger: slog.New(slog.DiscardHandler),
		Admit: func(locker.ClaimID, int64) {}, Recheck: func() {},
	})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	return s
}

func try(t *testing.T, s locker.Session, claim locker.Claim) locker.Answer {
	answer, err := s.Try(t.Context(), claim)
	require.NoError(t, err)
	return answer
}

func hold(t *testing.T, s locker.Session, limit int) locker.Claim {
	claim := locker.Claim{ID: 1, Key: "job", Limit: limit}
	answer := try(t, s, claim)
	require.Equal(t, locker.Held, answer.Standing)
	claim.Fence, claim.Held = answer.Fence, true
	return claim
}

func renews(t *testing.T, s locker.Session, claim locker.Claim) bool {
	renewal, err := s.Renew(t.Context(), []locker.Claim{claim})
	require.NoError(t, err)
	return len(renewal.Lost) == 0
}

func TestHigherFenceWinsALeaseTakenUpTwice(t *testing.T) {
	for _, olderFirst := range []bool{true, false} {
		client := newClient(t)
		older, newer := openSession(t, redislock.New(client)), openSession(t, redislock.New(client))
		stale := hold(t, older, 1)
		require.NoError(t, client.HDel(t.Context(), hash, "k:job").Err())
		live := hold(t, newer, 1)
		require.NoError(t, client.FlushAll(t.Context()).Err())

		if olderFirst {
			require.True(t, renews(t, older, stale))
		}
		assert.True(t, renews(t, newer, live))
		assert.False(t, renews(t, older, stale))
	}
}

func TestAllHoldersUnderALimitTakeTheirLeasesUpAgain(t *testing.T) {
	client := newClient(t)
	first, second := openSession(t, redislock.New(client)), openSession(t, redislock.New(client))
	a, b := hold(t, first, 2), hold(t, second, 2)
	require.NoError(t, client.FlushAll(t.Context()).Err())

	assert.True(t, renews(t, second, b))
	assert.True(t, renews(t, first, a))
	assert.True(t, renews(t, second, b))
}

func TestLateRenewalDoesNotTakeUpAReleasedLease(t *testing.T) {
	client := newClient(t)
	s := openSession(t, redislock.New(client))
	claim := hold(t, s, 1)
	require.NoError(t, client.FlushAll(t.Context()).Err())

	require.NoError(t, s.Release(t.Context(), claim))
	assert.False(t, renews(t, s, claim))
}

func TestDisposableStoreGrantsStraightAfterAFlush(t *testing.T) {
	client := newClient(t)
	s := openSession(t, redislock.New(client, redislock.Disposable()))
	before := hold(t, s, 1)
	require.NoError(t, client.FlushAll(t.Context()).Err())

	assert.False(t, renews(t, s, before))
	assert.Greater(t, hold(t, s, 1).Fence, before.Fence)
}

func TestClockThatWentBackNeitherLowersFencesNorLengthensThePause(t *testing.T) {
	client := newClient(t)
	first, second := openSession(t, redislock.New(client)), openSession(t, redislock.New(client))
	require.NoError(t, client.HSet(t.Context(), hash, "fence", time.Now().Add(time.Hour).UnixMicro()).Err())
	before := hold(t, first, 1)
	require.NoError(t, client.FlushAll(t.Context()).Err())

	for _, s := range []locker.Session{first, second} {
		answer := try(t, s, locker.Claim{ID: 2, Key: "job", Limit: 1, Queue: true})
		assert.Equal(t, locker.Waiting, answer.Standing)
		assert.Greater(t, answer.Fence, before.Fence)
		assert.Less(t, answer.RetryAfter, locker.DefaultTTL+time.Second)
	}
}
