package locker_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/locker"
)

// An ending is one way in which joblock ends a lease of f.a's, a second after its grant.
type ending struct {
	opts  []locker.LockOption
	act   func(f *fleet)
	cause error
}

var endings = map[string]ending{
	"HoldAtMost": {[]locker.LockOption{locker.HoldAtMost(time.Second)}, func(*fleet) {}, locker.ErrHeldTooLong},
	"Revoke":     {nil, func(f *fleet) { require.NoError(f, f.b.Revoke(f.ctx, key)) }, locker.ErrRevoked},
	"Close":      {nil, func(f *fleet) { f.closeInBackground(f.a) }, locker.ErrClosed},
}

func (e ending) bringAbout(f *fleet) {
	pass(time.Second)
	e.act(f)
	pass(0)
}

func (f *fleet) closeInBackground(p *process) *call {
	closing := spawn(p.Close)
	f.Cleanup(func() { assert.NoError(f, closing.wait()) })
	return closing
}

func TestEndedLeaseKeepsItsKeyUntilUnlock(t *testing.T) {
	eachInFleet(t, endings, func(f *fleet, e ending) {
		holder := f.lock(f.a, e.opts...)
		ctx := holder.Context()
		waiter := f.do(f.b, nothing)
		e.bringAbout(f)
		assert.ErrorIs(f, context.Cause(ctx), e.cause)

		pass(ttl - time.Millisecond)
		assert.True(f, waiter.running())
		for _, err := range []error{holder.Err(), holder.Unlock(), holder.Unlock()} {
			assert.ErrorIs(f, err, locker.ErrLost)
			assert.ErrorIs(f, err, e.cause)
		}
		assert.False(f, waiter.running())
		assert.NoError(f, waiter.err)
	})
}

func TestEndedLeaseOfAHungHolderIsFreedOneLeaseTimeLater(t *testing.T) {
	eachInFleet(t, endings, func(f *fleet, e ending) {
		hung := f.lock(f.a, e.opts...)
		e.bringAbout(f)
		ended := time.Now()
		next := f.lock(f.b)
		assert.Equal(f, ttl, time.Since(ended))
		assert.ErrorIs(f, context.Cause(hung.Context()), e.cause, "a context first asked for after the end")
		assert.ErrorIs(f, hung.Unlock(), locker.ErrLost)
		pass(ttl)
		assert.NoError(f, next.Unlock())
	})
}

func TestDoSaysWhyTheLeaseEndedWhateverTheJobReturns(t *testing.T) {
	for name, result := range map[string]error{"nil": nil, "an error": errors.New("half done")} {
		t.Run(name, func(t *testing.T) {
			eachInFleet(t, endings, func(f *fleet, e ending) {
				job := f.do(f.a, func(ctx context.Context) error {
					<-ctx.Done()
					assert.ErrorIs(f, context.Cause(ctx), e.cause)
					return result
				}, e.opts...)
				e.bringAbout(f)
				assert.ErrorIs(f, job.wait(), e.cause)
				if result != nil {
					assert.ErrorIs(f, job.wait(), result)
				}
			})
		})
	}
}

func TestHoldAtMostCountsFromTheGrant(t *testing.T) {
	inFleet(t, func(f *fleet) {
		holder := f.lock(f.b)
		job := f.do(f.a, untilCancelled, locker.HoldAtMost(time.Second))
		pass(ttl)
		require.NoError(f, holder.Unlock())
		granted := time.Now()
		assert.ErrorIs(f, job.wait(), locker.ErrHeldTooLong)
		assert.Equal(f, time.Second, job.ended.Sub(granted))
	})
}

func TestRevokeSparesWaitersAndLaterHolders(t *testing.T) {
	inFleet(t, func(f *fleet) {
		require.NoError(f, f.a.Revoke(f.ctx, key))
		holder := f.do(f.a, untilCancelled)
		pass(ttl)
		require.True(f, holder.running())
		waiter := f.do(f.b, func(context.Context) error { time.Sleep(ttl); return nil })
		require.NoError(f, f.a.Revoke(f.ctx, key))
		assert.ErrorIs(f, holder.wait(), locker.ErrRevoked)
		assert.NoError(f, waiter.wait())
	})
}

func TestCloseFailsWaitersAndWaitsForHolders(t *testing.T) {
	inFleet(t, func(f *fleet) {
		other, err := f.b.Lock(f.ctx, "other")
		require.NoError(f, err)
		holder := f.lock(f.a)
		local := f.do(f.a, f.mustNotRun, locker.SkipIfBusy(), locker.WaitAtMost(ttl))
		remote := spawn(func() error { return f.a.Do(f.ctx, other.Key(), f.mustNotRun) })

		closing := f.closeInBackground(f.a)
		require.False(f, local.running() || remote.running())
		assert.ErrorIs(f, local.err, locker.ErrClosed)
		assert.ErrorIs(f, remote.err, locker.ErrClosed)
		pass(ttl / 2)
		require.True(f, closing.running())
		assert.ErrorIs(f, holder.Unlock(), locker.ErrClosed)
		require.False(f, closing.running())

		assert.NoError(f, f.a.Close())
		assert.Equal(f, 1, f.a.link.closes)
		infos, err := f.b.List(f.ctx, "")
		require.NoError(f, err)
		require.Len(f, infos, 1)
		assert.Zero(f, infos[0].Waiting)
	})
}

func TestCloseIsBoundedInAnOutage(t *testing.T) {
	eachInFleet(t, outages, func(f *fleet, outage fault) {
		f.lock(f.a)
		f.a.link.fail(outage)
		waiter := spawn(func() error { return f.a.Do(f.ctx, "other", f.mustNotRun) })
		began := time.Now()
		require.NoError(f, f.a.Close())
		assert.Less(f, time.Since(began), ttl*3/2)
		assert.ErrorIs(f, waiter.wait(), locker.ErrClosed)
	})
}

func TestGrantThatArrivesDuringCloseIsGivenBack(t *testing.T) {
	eachInFleet(t, map[string][]locker.LockOption{"waiting": nil, "one try": {locker.WaitAtMost(0)}}, func(f *fleet, opts []locker.LockOption) {
		f.a.link.failNext(opTry, slowReply(time.Second))
		waiter := f.do(f.a, f.mustNotRun, opts...)
		require.NoError(f, f.a.Close())
		assert.ErrorIs(f, waiter.wait(), locker.ErrClosed)
		assert.NoError(f, f.try(f.b))
	})
}

func TestCloseInterruptsAnOperatorsCall(t *testing.T) {
	inFleet(t, func(f *fleet) {
		f.a.link.fail(hang, opOperate)
		listing := spawn(func() error { _, err := f.a.List(f.ctx, ""); return err })
		began := time.Now()
		require.NoError(f, f.a.Close())
		assert.ErrorIs(f, listing.wait(), locker.ErrClosed)
		assert.Zero(f, time.Since(began))
	})
}

func TestEveryCallFailsAfterClose(t *testing.T) {
	inFleet(t, func(f *fleet) {
		require.NoError(f, f.a.Close())
		for name, call := range f.keyedCalls(f.a.Locker) {
			assert.ErrorIs(f, call(key), locker.ErrClosed, name)
		}
		_, err := f.a.List(f.ctx, "")
		assert.ErrorIs(f, err, locker.ErrClosed)
		_, err = f.a.Check(f.ctx)
		assert.ErrorIs(f, err, locker.ErrClosed)
	})
}
