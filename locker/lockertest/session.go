package lockertest

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/locker"
)

// A bareSession is a Session with no Locker over it, so that a property can
// repeat calls as a Locker does only after a lost reply.
type bareSession struct {
	locker.Session
	r *fixture
}

func (r *fixture) openSession() bareSession {
	r.Helper()
	session, err := r.store.Open(r.ctx, locker.SessionConfig{
		ID: rand.Text()[:16], Holder: "lockertest", TTL: locker.DefaultTTL, Timeout: lateness, Logger: r.logger(),
		Admit: func(locker.ClaimID, int64) {}, Recheck: func() {},
	})
	require.NoError(r, err)
	r.Cleanup(func() { assert.NoError(r, session.Close()) })
	s := bareSession{session, r}
	s.renew()
	return s
}

func (r *fixture) claim(id locker.ClaimID, queue bool) locker.Claim {
	return locker.Claim{ID: id, Key: r.key, Limit: 1, Queue: queue}
}

// try requires the standing, once the store is no longer paused, and returns
// the claim as a Locker would pass it to Renew.
func (s bareSession) try(claim locker.Claim, want locker.Standing) locker.Claim {
	s.r.Helper()
	var answer locker.Answer
	s.r.until("the store's pause to end", func() bool {
		var err error
		answer, err = s.Try(s.r.ctx, claim)
		require.NoError(s.r, err)
		return answer.Standing != locker.Paused
	})
	require.Equal(s.r, want, answer.Standing, "the standing of claim %d", claim.ID)
	if want != locker.Busy {
		assert.Positive(s.r, answer.Fence)
		assert.Less(s.r, answer.Fence, int64(1)<<55)
		s.checkTerm(answer.Term)
	}
	claim.Fence, claim.Held = answer.Fence, want == locker.Held
	return claim
}

func (s bareSession) renew(claims ...locker.Claim) locker.Renewal {
	s.r.Helper()
	renewal, err := s.Renew(s.r.ctx, claims)
	require.NoError(s.r, err)
	s.checkTerm(renewal.Term)
	assert.GreaterOrEqual(s.r, renewal.Next, time.Duration(0))
	assert.Less(s.r, renewal.Next, renewal.TTL/3)
	return renewal
}

func (s bareSession) checkTerm(t locker.Term) {
	s.r.Helper()
	assert.Positive(s.r, t.TTL)
	assert.LessOrEqual(s.r, time.Until(t.Until), t.TTL, "a Term ends at most a lease time after its request")
	assert.NotEqual(s.r, t.Until.Round(0).String(), t.Until.String(), "Term.Until has no monotonic reading")
}

func (s bareSession) release(claims ...locker.Claim) {
	s.r.Helper()
	ctx, cancel := context.WithTimeout(s.r.ctx, lateness)
	defer cancel()
	for _, claim := range claims {
		require.NoError(s.r, s.Release(ctx, claim))
	}
}

func tryIsSafeToRepeat(r *fixture) {
	a, b := r.openSession(), r.openSession()
	holder, waiter, behind := r.claim(1, false), r.claim(1, true), r.claim(2, true)
	held := a.try(holder, locker.Held)
	assert.Equal(r, held, a.try(holder, locker.Held))

	waiting := b.try(waiter, locker.Waiting)
	last := a.try(behind, locker.Waiting)
	assert.Equal(r, waiting, b.try(waiter, locker.Waiting))
	assert.Less(r, held.Fence, waiting.Fence)
	assert.Less(r, waiting.Fence, last.Fence)
	b.try(r.claim(2, false), locker.Busy)
	b.try(r.claim(2, false), locker.Busy)

	// One release for each claim empties the line, however often it was tried.
	a.release(holder)
	r.until("the waiter to hold the key", func() bool {
		answer, err := b.Try(r.ctx, waiter)
		require.NoError(r, err)
		assert.Equal(r, waiting.Fence, answer.Fence)
		return answer.Standing == locker.Held
	})
	a.try(behind, locker.Waiting)
	b.release(waiter)
	a.release(behind)
	r.requireFree(r.open())
}

func releaseFreesOnlyItsOwnClaim(r *fixture) {
	a, b := r.openSession(), r.openSession()
	a.release(r.claim(1, false), r.claim(2, true)) // on a key that the store has never seen

	first, second := r.claim(3, false), r.claim(4, false)
	a.try(first, locker.Held)
	a.release(first, first)
	held := a.try(second, locker.Held)
	a.release(first, r.claim(5, true))
	b.release(second) // the same ID in another session
	assert.Empty(r, a.renew(held).Lost)
	b.try(r.claim(6, false), locker.Busy)
	a.release(second)
}

func renewNeverRevivesAClaim(r *fixture) {
	a, b := r.openSession(), r.openSession()
	holder, waiter := r.claim(1, false), r.claim(2, true)
	held, waiting := a.try(holder, locker.Held), a.try(waiter, locker.Waiting)
	for range 2 {
		renewal := a.renew(held, waiting)
		assert.Empty(r, renewal.Lost)
		assert.Empty(r, renewal.Revoked)
		assert.Empty(r, renewal.Missed)
	}

	// As when a renewal was already on its way while the holder unlocked.
	a.release(waiter, holder)
	a.renew(held, waiting)
	next := r.claim(1, false)
	assert.Greater(r, b.try(next, locker.Held).Fence, held.Fence)
	a.renew(held, waiting)
	b.release(next)
	r.requireFree(r.open())
}

func markOnlyRises(r *fixture) {
	a, b := r.openSession(), r.openSession()
	mark := func(s bareSession, raiseTo time.Time) time.Time {
		before := time.Now()
		mark, now, err := s.Mark(r.ctx, r.key, raiseTo)
		require.NoError(r, err)
		assert.WithinRange(r, now, before.Add(-clockSlack), time.Now().Add(clockSlack), "the store's clock")
		return mark
	}
	tick := time.UnixMicro(1_700_000_000_123_457)
	assert.True(r, mark(a, time.Time{}).IsZero())
	assert.WithinDuration(r, tick, mark(a, tick), 0)
	assert.WithinDuration(r, tick, mark(a, tick), 0)
	assert.WithinDuration(r, tick, mark(b, tick.Add(-time.Microsecond)), 0)
	assert.WithinDuration(r, tick, mark(b, time.Time{}), 0)

	const writers = 8
	r.together(writers, func(i int) error {
		_, _, err := []bareSession{a, b}[i%2].Mark(r.ctx, r.key, tick.Add(time.Duration(writers-i)*time.Second))
		return err
	})
	assert.WithinDuration(r, tick.Add(writers*time.Second), mark(a, time.Time{}), 0)
}
