package locker_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/locker"
)

var boundedWaits = map[string][]locker.LockOption{
	"one try":         {locker.WaitAtMost(0)},
	"bounded wait":    {locker.WaitAtMost(ttl)},
	"skip":            {locker.SkipIfBusy()},
	"wait, then skip": {locker.WaitAtMost(ttl), locker.SkipIfBusy()},
}

func (f *fleet) assertBroken(err error) {
	f.Helper()
	assert.Error(f, err)
	assert.NotErrorIs(f, err, locker.ErrBusy)
	assert.NotErrorIs(f, err, locker.ErrLost)
}

func TestOutageIsNeverBusy(t *testing.T) {
	for name, outage := range outages {
		t.Run(name, func(t *testing.T) {
			eachInFleet(t, boundedWaits, func(f *fleet, opts []locker.LockOption) {
				f.a.link.fail(outage)
				f.assertBroken(f.a.Do(f.ctx, key, f.mustNotRun, opts...))
				f.do(f.a, nothing)
				f.assertBroken(f.a.Do(f.ctx, key, f.mustNotRun, opts...)) // queued behind another
				assert.Empty(f, f.a.saw(locker.EventSkip))
			})
		})
	}
}

func TestAnOldBusyAnswerDoesNotCoverAnOutage(t *testing.T) {
	inFleet(t, func(f *fleet) {
		f.lock(f.b)
		waiter := f.do(f.a, f.mustNotRun, locker.WaitAtMost(time.Second), locker.SkipIfBusy())
		f.a.link.fail(lostRequest)
		f.assertBroken(waiter.wait())
		assert.ErrorIs(f, waiter.wait(), errDown)
	})
}

func TestLocalHolderMakesAKeyBusyOnlyWhileItsLeaseLives(t *testing.T) {
	inFleet(t, func(f *fleet) {
		holder := f.lock(f.a)
		f.a.link.fail(lostRequest)
		assert.ErrorIs(f, f.try(f.a), locker.ErrBusy)
		<-holder.Context().Done()
		f.assertBroken(f.try(f.a))
	})
}

func TestLockRidesOutAnOutage(t *testing.T) {
	eachInFleet(t, outages, func(f *fleet, outage fault) {
		f.a.link.fail(outage)
		waiter := f.do(f.a, nothing)
		pass(6 * ttl)
		require.True(f, waiter.running())
		assert.Less(f, f.a.link.count(opTry), 300, "tries in a minute")
		f.a.link.heal()
		healed := time.Now()
		require.NoError(f, waiter.wait())
		assert.LessOrEqual(f, waiter.ended.Sub(healed), ttl/4)
	})
}

func TestCallerThatGivesUpLearnsTheStoresLastError(t *testing.T) {
	eachInFleet(t, map[string]func(f *fleet) error{
		"failing tries": func(f *fleet) error {
			f.a.link.fail(lostRequest, opTry)
			return f.a.Do(f.within(ttl), key, f.mustNotRun)
		},
		"queued behind another": func(f *fleet) error {
			f.a.link.fail(lostRequest, opTry)
			f.do(f.a, nothing)
			return f.a.Do(f.within(ttl), key, f.mustNotRun)
		},
		"already in line": func(f *fleet) error {
			f.lock(f.b)
			f.a.link.fail(lostRequest, opRenew)
			return f.a.Do(f.within(ttl/2), key, f.mustNotRun)
		},
		"reading the mark": func(f *fleet) error {
			f.a.link.fail(lostRequest, opMark)
			_, err := f.a.Once(f.within(ttl), key, time.Now(), f.mustNotRun)
			return err
		},
	}, func(f *fleet, giveUp func(*fleet) error) {
		err := giveUp(f)
		assert.ErrorIs(f, err, context.DeadlineExceeded)
		assert.ErrorIs(f, err, errDown)
	})
}

func TestTryLockReturnsTheStoresError(t *testing.T) {
	inFleet(t, func(f *fleet) {
		f.a.link.failNext(opTry, lostRequest)
		assert.ErrorIs(f, f.try(f.a), errDown)
		f.a.link.fail(hang)
		began := time.Now()
		assert.ErrorIs(f, f.try(f.a), context.DeadlineExceeded)
		assert.Less(f, time.Since(began), ttl/4)
	})
}

func TestRefusalFailsAtOnce(t *testing.T) {
	eachInFleet(t, map[string]func(f *fleet) error{
		"Do":      func(f *fleet) error { return f.a.Do(f.ctx, key, f.mustNotRun) },
		"Lead":    func(f *fleet) error { return f.a.Lead(f.ctx, key, f.mustNotRun) },
		"TryLock": func(f *fleet) error { return f.try(f.a) },
		"Once's mark": func(f *fleet) error {
			f.a.link.fail(healthy, opTry, opRelease)
			_, err := f.a.Once(f.ctx, key, time.Now(), f.mustNotRun)
			return err
		},
	}, func(f *fleet, ask func(*fleet) error) {
		f.a.link.fail(refusal)
		began := time.Now()
		assert.ErrorIs(f, ask(f), errDenied)
		assert.Zero(f, time.Since(began))
	})
}

func TestRefusalReachesThoseAlreadyInLine(t *testing.T) {
	inFleet(t, func(f *fleet) {
		f.lock(f.b)
		first, second := f.do(f.a, f.mustNotRun), f.do(f.a, f.mustNotRun)
		f.a.link.fail(refusal)
		pass(ttl / 5)
		require.False(f, first.running() || second.running())
		assert.ErrorIs(f, first.err, locker.ErrRefused)
		assert.ErrorIs(f, second.err, locker.ErrRefused)
	})
}

func TestPausedStoreIsWaitedOutNotTakenForBusy(t *testing.T) {
	eachInFleet(t, boundedWaits, func(f *fleet, opts []locker.LockOption) {
		until := time.Now().Add(2 * ttl)
		f.a.link.with(func() { f.a.link.pausedUntil = until })
		require.NoError(f, f.a.Do(f.ctx, key, nothing, opts...))
		assert.Len(f, f.a.saw(locker.EventJob), 1)
		assert.Zero(f, time.Since(until))
	})
}

func TestCallerIsNotBusyAgainstItsOwnLostReply(t *testing.T) {
	inFleet(t, func(f *fleet) {
		f.a.link.failNext(opTry, lostReply, lostReply)
		require.NoError(f, f.a.Do(f.ctx, key, nothing))

		f.a.link.failNext(opTry, lostReply)
		f.a.link.failNext(opRelease, slowRequest(time.Second))
		require.ErrorIs(f, f.try(f.a), errDown)
		require.NoError(f, f.try(f.a), "while the first try's claim is on its way out")

		f.a.link.fail(lostRequest, opRelease)
		require.ErrorIs(f, f.try(f.a), errDown)
		f.assertBroken(f.try(f.a))
	})
}

func TestFailedAcquireLeavesNothingHeld(t *testing.T) {
	for name, opts := range map[string][]locker.LockOption{"waiting": nil, "one try": {locker.WaitAtMost(0)}} {
		t.Run(name, func(t *testing.T) {
			eachInFleet(t, map[string]fault{
				"lost reply":   lostReply,
				"no reply":     hangAfter,
				"applied late": appliedLate(time.Second),
			}, func(f *fleet, try fault) {
				f.a.link.fail(try, opTry)
				f.a.link.failNext(opRelease, lostRequest, lostRequest)
				f.assertBroken(f.a.Do(f.within(time.Millisecond), key, f.mustNotRun, opts...))
				pass(ttl / 4)
				assert.NoError(f, f.try(f.b))
				assert.Zero(f, f.a.Kept())
			})
		})
	}
}

func TestGrantThatFollowsACancellationIsGivenBack(t *testing.T) {
	inFleet(t, func(f *fleet) {
		f.a.link.failNext(opTry, hangAfter)
		began := time.Now()
		assert.ErrorIs(f, f.a.Do(f.within(time.Millisecond), key, f.mustNotRun), context.DeadlineExceeded)
		assert.Less(f, time.Since(began), time.Second/2, "the caller does not wait for the store")
		assert.NoError(f, f.try(f.b))
	})
	inFleet(t, func(f *fleet) { // a store that is slow to notice the cancellation
		f.a.link.failNext(opTry, slowRequest(time.Second))
		assert.ErrorIs(f, f.a.Do(f.within(time.Millisecond), key, f.mustNotRun), context.DeadlineExceeded)
		assert.NoError(f, f.try(f.b))
	})
}

func TestUnlockIsBoundedAndGoesOnTrying(t *testing.T) {
	eachInFleet(t, map[string]fault{"lost requests": lostRequest, "hang": hang}, func(f *fleet, outage fault) {
		holder := f.lock(f.a)
		f.a.link.fail(outage, opRelease)
		began := time.Now()
		f.assertBroken(holder.Unlock())
		assert.Less(f, time.Since(began), ttl/2)
		f.a.link.heal()
		pass(ttl / 4)
		assert.NoError(f, f.try(f.b))
	})
}

func TestUnlockSurvivesOneLostMessage(t *testing.T) {
	eachInFleet(t, outages, func(f *fleet, blip fault) {
		f.a.link.failNext(opRelease, blip)
		require.NoError(f, f.lock(f.a).Unlock())
		assert.NoError(f, f.try(f.b))
	})
}

func TestKeyThatCannotBeReleasedRunsOut(t *testing.T) {
	inFleet(t, func(f *fleet) {
		f.a.link.fail(lostRequest, opRelease)
		began := time.Now()
		require.NoError(f, f.a.Do(f.ctx, key, nothing), "the work is done")
		assert.Contains(f, f.a.logged(), "could not unlock")
		f.lock(f.b)
		assert.LessOrEqual(f, time.Since(began), ttl)
		pass(ttl / 5)
		assert.Zero(f, f.a.Kept())
	})
}

func TestOutageIsLoggedOnceAndObservedEachTime(t *testing.T) {
	inFleet(t, func(f *fleet) {
		f.a.link.fail(lostRequest)
		pass(3 * ttl)
		failures := f.a.link.count(opRenew) - 1 // less Open's
		f.a.link.heal()
		pass(ttl)
		lines := strings.Split(strings.TrimSpace(f.a.logged()), "\n")
		require.Len(f, lines, 2)
		assert.Contains(f, lines[0], errDown.Error())
		assert.Contains(f, lines[1], "answers again")
		assert.Len(f, f.a.saw(locker.EventStoreError), failures)
	})
}
