package locker_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/locker"
)

func TestHolderIsToldAFifthOfTheLeaseTimeBeforeAnotherEnters(t *testing.T) {
	eachInFleet(t, map[string]fault{
		"lost requests":             lostRequest,
		"hang":                      hang,
		"refusal":                   refusal,
		"a call that never returns": slowReply(3 * ttl),
	}, func(f *fleet, outage fault) {
		holder := f.lock(f.a)
		told := spawn(func() error { return untilCancelled(holder.Context()) })
		waiter := f.do(f.b, nothing)
		pass(ttl + time.Second)

		f.a.link.fail(outage)
		require.NoError(f, waiter.wait())
		require.False(f, told.running())
		assert.ErrorIs(f, context.Cause(holder.Context()), locker.ErrLost)
		assert.GreaterOrEqual(f, waiter.ended.Sub(told.ended), ttl/5)
	})
}

func TestNoticeIsCountedFromBeforeTheRequest(t *testing.T) {
	eachInFleet(t, map[string]op{"grant": opTry, "renewal": opRenew}, func(f *fleet, slow op) {
		f.a.link.fail(lostRequest, opRenew)
		f.a.link.failNext(slow, slowReply(ttl/3))
		holder := f.lock(f.a)
		waiter := f.do(f.b, nothing)
		<-holder.Context().Done()
		told := time.Now()
		require.NoError(f, waiter.wait())
		assert.GreaterOrEqual(f, waiter.ended.Sub(told), ttl/5)
	})
}

// shortStore grants less than it is asked for, as ZooKeeper may.
type shortStore struct{ locker.Store }

func (s shortStore) Open(ctx context.Context, cfg locker.SessionConfig) (locker.Session, error) {
	cfg.TTL = 2 * time.Second
	return s.Store.Open(ctx, cfg)
}

func TestNoticeFollowsTheLeaseTimeThatWasGranted(t *testing.T) {
	inFleet(t, func(f *fleet) {
		p := openProcess(f, shortStore{f.store}, locker.WithTTL(time.Minute))
		defer func() { assert.NoError(f, p.Close()) }()
		assert.Equal(f, 2*time.Second, p.TTL())
		holder := f.do(p, untilCancelled)
		pass(time.Minute)
		require.True(f, holder.running())

		p.link.fail(lostRequest, opRenew)
		p.link.fail(func(context.Context, func()) error { return nil }, opRelease)
		f.lock(f.b)
		assert.ErrorIs(f, holder.wait(), locker.ErrLost)
		assert.GreaterOrEqual(f, time.Since(holder.ended), p.TTL()/5)
	})
}

func TestABlockedObserverDoesNotDelayTheNotice(t *testing.T) {
	inFleet(t, func(f *fleet) {
		p := f.start(locker.WithObserver(locker.ObserverFunc(func(_ context.Context, e locker.Event) {
			if e.Kind == locker.EventStoreError {
				time.Sleep(3 * ttl)
			}
		})))
		holder := f.lock(p)
		ctx := holder.Context()
		p.link.fail(lostRequest, opRenew)
		pass(ttl * 4 / 5)
		assert.ErrorIs(f, context.Cause(ctx), locker.ErrLost)
		p.link.heal()
		pass(time.Minute) // for the observer to return
	})
}

func TestJobKeepsItsKeyForManyLeaseTimes(t *testing.T) {
	inFleet(t, func(f *fleet) {
		holder := f.lock(f.a)
		waiter := f.do(f.b, nothing)
		pass(50 * ttl)
		assert.True(f, waiter.running())
		require.NoError(f, holder.Unlock())
		require.NoError(f, waiter.wait())
		assert.Empty(f, f.a.logged()+f.b.logged())
	})
}

func TestJobNeverNoticesAThreeSecondOutage(t *testing.T) {
	eachInFleet(t, outages, func(f *fleet, outage fault) {
		holder := f.lock(f.a)
		for phase := range 20 { // of the outage against the renewals
			pass(ttl + time.Duration(phase)*100*time.Millisecond)
			f.a.link.fail(outage)
			pass(3 * time.Second)
			f.a.link.heal()
		}
		pass(ttl)
		require.NoError(f, holder.Unlock())
	})
}

func TestLockerWorksAgainAfterALongOutage(t *testing.T) {
	eachInFleet(t, outages, func(f *fleet, outage fault) {
		holder := f.do(f.a, untilCancelled)
		f.a.link.fail(outage)
		pass(3 * ttl)
		assert.ErrorIs(f, holder.wait(), locker.ErrLost)
		f.a.link.heal()

		other := f.lock(f.b)
		waiter := f.do(f.a, func(context.Context) error { time.Sleep(3 * ttl); return nil })
		pass(time.Second)
		released := time.Now()
		require.NoError(f, other.Unlock())
		require.NoError(f, waiter.wait())
		assert.Equal(f, 3*ttl, waiter.ended.Sub(released))
	})
}

func TestLossNamesTheStoresLastError(t *testing.T) {
	inFleet(t, func(f *fleet) {
		holder := f.do(f.a, untilCancelled)
		f.a.link.fail(lostRequest, opRenew)
		assert.ErrorIs(f, holder.wait(), locker.ErrLost)
		assert.ErrorIs(f, holder.wait(), errDown)
	})
}

func TestHolderWhoseClaimWasDeletedIsToldAtItsNextRenewal(t *testing.T) {
	inFleet(t, func(f *fleet) {
		holder := f.lock(f.a)
		f.a.link.erase()
		next := f.lock(f.b)
		pass(ttl / 5)
		assert.ErrorIs(f, holder.Err(), locker.ErrLost)
		assert.ErrorIs(f, holder.Unlock(), locker.ErrLost)
		pass(ttl)
		require.NoError(f, next.Unlock(), "the old holder's unlock must leave the new one alone")
	})
}

func TestWaiterWhoseClaimWasDeletedJoinsTheLineAgain(t *testing.T) {
	inFleet(t, func(f *fleet) {
		holder := f.lock(f.a)
		waiter := f.do(f.b, nothing)
		f.b.link.erase()
		pass(ttl / 5)
		require.NoError(f, holder.Unlock())
		assert.False(f, waiter.running())
	})
}

func TestMissedRenewalDoesNotExtendALease(t *testing.T) {
	inFleet(t, func(f *fleet) {
		holder := f.lock(f.a)
		f.a.link.with(func() {
			f.a.link.rewrite = func(r *locker.Renewal) { r.Missed = []locker.ClaimID{1} }
		})
		pass(ttl / 2)
		require.NoError(f, holder.Err(), "one miss is no loss")
		pass(ttl * 3 / 10)
		assert.ErrorIs(f, holder.Err(), locker.ErrLost)
	})
}

func TestLostLeaseStaysLostButKeepsItsKeyIfTheStoreReturns(t *testing.T) {
	inFleet(t, func(f *fleet) {
		holder := f.lock(f.a)
		f.a.link.fail(lostRequest)
		<-holder.Context().Done()
		f.a.link.heal()
		pass(ttl * 9 / 10)
		assert.ErrorIs(f, holder.Err(), locker.ErrLost)
		assert.ErrorIs(f, f.try(f.b), locker.ErrBusy)
		assert.ErrorIs(f, holder.Unlock(), locker.ErrLost)
		assert.NoError(f, f.try(f.b))
	})
}

func TestRenewalInFlightDoesNotUndoAnUnlock(t *testing.T) {
	eachInFleet(t, map[string]fault{
		"request": slowRequest(time.Second),
		"reply":   slowReply(time.Second),
	}, func(f *fleet, slow fault) {
		holder := f.lock(f.a)
		f.a.link.failNext(opRenew, slow)
		pass(ttl / 5)
		require.NoError(f, holder.Unlock())
		pass(time.Second)
		assert.NoError(f, f.try(f.b))
		assert.Empty(f, f.a.saw(locker.EventLoss))
	})
}

func TestGrantThatArrivesTooLateIsNotUsed(t *testing.T) {
	eachInFleet(t, map[string][]locker.LockOption{
		"waiting": nil,
		"one try": {locker.WaitAtMost(0)},
	}, func(f *fleet, opts []locker.LockOption) {
		f.a.link.failNext(opTry, slowReply(2*ttl))
		slow := spawn(func() error { return f.a.Do(f.within(3*ttl), key, f.mustNotRun, opts...) })
		holder := f.lock(f.b)
		assert.Error(f, slow.wait())
		require.NoError(f, holder.Unlock())
	})
}

// The waiter is admitted unheard, runs out, and is put at the back of the line
// by a Try whose reply is lost. Renewal then finds a claim of that ID, and the
// admission of its former self arrives.
func TestWaiterThatRanOutDoesNotEnterOnItsOldAdmission(t *testing.T) {
	inFleet(t, func(f *fleet) {
		first := f.lock(f.a)
		waiter := spawn(func() error { return f.b.Do(f.within(5*ttl), key, f.mustNotRun) })
		f.b.link.delayAdmits(3 * ttl)
		f.b.link.fail(lostRequest)
		require.NoError(f, first.Unlock())
		second := f.lock(f.a)

		f.b.link.fail(lostReply, opTry)
		pass(time.Second)
		f.b.link.fail(healthy, opRenew)
		assert.ErrorIs(f, waiter.wait(), context.DeadlineExceeded)
		require.NoError(f, second.Unlock())
	})
}

func TestAdmissionUnderAnOldFenceIsIgnored(t *testing.T) {
	inFleet(t, func(f *fleet) {
		first := f.lock(f.a)
		waiter := f.do(f.b, nothing)
		f.b.link.delayAdmits(2*ttl, 3*ttl)
		f.b.link.fail(lostRequest)
		require.NoError(f, first.Unlock())
		second := f.lock(f.a)

		f.b.link.heal()
		pass(3 * ttl)
		require.True(f, waiter.running())
		require.NoError(f, second.Unlock())
		require.NoError(f, waiter.wait())
	})
}

// ZooKeeper grants the lease time anew on each connection.
func TestHolderIsToldInTimeWhenTheStoreShortensTheLease(t *testing.T) {
	inFleet(t, func(f *fleet) {
		const shorter = ttl / 5
		lease, err := f.a.Lock(f.within(time.Second), key)
		require.NoError(f, err)
		var until time.Time
		f.a.link.with(func() {
			f.a.link.rewrite = func(r *locker.Renewal) {
				until = time.Now().Add(shorter)
				r.Until, r.TTL = until, shorter
			}
		})
		f.a.link.failNext(opRenew, healthy)
		f.a.link.fail(hang, opRenew)

		<-lease.Context().Done()
		assert.GreaterOrEqual(f, time.Until(until), shorter/5)
	})
}
