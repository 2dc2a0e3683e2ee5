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

type onceCall struct {
	*call
	ran bool
}

func once(ctx context.Context, p *process, tick time.Time, fn func(context.Context) error, opts ...locker.LockOption) *onceCall {
	c := &onceCall{}
	c.call = spawn(func() (err error) {
		defer func() {
			if v := recover(); v != nil {
				err = v.(error)
			}
		}()
		c.ran, err = p.Once(ctx, key, tick, fn, opts...)
		return err
	})
	return c
}

func TestOnceRepeatsATickOnlyIfItsRunWasInterrupted(t *testing.T) {
	failure := errors.New("failed")
	after := func(d time.Duration, result error) func(context.Context) error {
		return func(context.Context) error { time.Sleep(d); return result }
	}
	cutOff := ending{act: func(f *fleet) { f.a.link.fail(lostRequest, opRenew) }}
	type run struct {
		job      func(context.Context) error
		ending   ending
		cancel   bool
		timeout  time.Duration
		want     error
		repeated bool
	}
	eachInFleet(t, map[string]run{
		"success":                 {job: after(ttl, nil)},
		"failure":                 {job: after(ttl, failure), want: failure},
		"panic":                   {job: func(context.Context) error { time.Sleep(ttl); panic(failure) }, want: failure},
		"timeout":                 {job: untilCancelled, timeout: ttl, want: context.DeadlineExceeded},
		"HoldAtMost":              {job: untilCancelled, ending: endings["HoldAtMost"], want: locker.ErrHeldTooLong},
		"HoldAtMost, hung":        {job: after(5*ttl, nil), ending: endings["HoldAtMost"], want: locker.ErrHeldTooLong},
		"Revoke":                  {job: untilCancelled, ending: endings["Revoke"], want: locker.ErrRevoked},
		"Revoke, hung":            {job: after(5*ttl, nil), ending: endings["Revoke"], want: locker.ErrRevoked},
		"cancelled, yet finished": {job: after(ttl, nil), cancel: true},
		"cancelled":               {job: untilCancelled, cancel: true, want: context.Canceled, repeated: true},
		"Close":                   {job: untilCancelled, ending: endings["Close"], want: locker.ErrClosed, repeated: true},
		"Close, hung":             {job: after(5*ttl, nil), ending: endings["Close"], want: locker.ErrClosed, repeated: true},
		"store lost":              {job: untilCancelled, ending: cutOff, want: locker.ErrLost, repeated: true},
	}, func(f *fleet, r run) {
		ctx, cancel := context.WithCancel(f.ctx)
		defer cancel()
		if r.timeout > 0 {
			ctx = f.within(r.timeout)
		}
		tick := time.Now()
		first := once(ctx, f.a, tick, r.job, r.ending.opts...)
		second := once(f.ctx, f.b, tick, nothing)
		if r.ending.act != nil {
			r.ending.bringAbout(f)
		}
		if r.cancel {
			cancel()
		}
		assert.ErrorIs(f, first.wait(), r.want)
		require.NoError(f, second.wait())
		assert.Equal(f, r.repeated, second.ran)
	})
}

func TestOnceKeepsTheKeyUntilItsMarkIsWritten(t *testing.T) {
	eachInFleet(t, map[string]bool{"outage": false, "outage during Close": true}, func(f *fleet, closing bool) {
		tick := time.Now()
		first := once(f.ctx, f.a, tick, func(context.Context) error { f.a.link.fail(lostRequest, opMark); return nil })
		second := once(f.ctx, f.b, tick, f.mustNotRun)
		if closing {
			f.closeInBackground(f.a)
		}
		pass(ttl / 2)
		f.a.link.heal()
		require.NoError(f, errors.Join(first.wait(), second.wait()))
		assert.True(f, first.ran)
		assert.False(f, second.ran)
	})
}

func TestOnceSaysWhenItCouldNotWriteItsMark(t *testing.T) {
	inFleet(t, func(f *fleet) {
		ran, err := f.a.Once(f.ctx, key, time.Now(), func(context.Context) error { f.a.link.fail(lostRequest, opMark); return nil })
		assert.True(f, ran)
		assert.ErrorIs(f, err, errDown)
		assert.ErrorContains(f, err, "may run again")
		assert.NoError(f, f.try(f.b))
	})
}

func TestOnceRidesOutAnOutageBeforeItsJob(t *testing.T) {
	inFleet(t, func(f *fleet) {
		f.a.link.fail(lostRequest, opMark, opRenew)
		c := once(f.ctx, f.a, time.Now(), nothing)
		pass(3 * ttl)
		f.a.link.heal()
		require.NoError(f, c.wait())
		assert.True(f, c.ran)
		assert.Len(f, f.a.saw(locker.EventTick), 1)
	})
}

func TestOnceDoesNotTrustAMarkThatOutlivedItsLease(t *testing.T) {
	inFleet(t, func(f *fleet) {
		tick := time.Now()
		f.a.link.fail(lostRequest, opRenew)
		f.a.link.failNext(opMark, slowReply(2*ttl))
		slow := once(f.ctx, f.a, tick, f.mustNotRun)
		other := once(f.ctx, f.b, tick, nothing)
		require.NoError(f, errors.Join(slow.wait(), other.wait()))
		assert.True(f, other.ran)
	})
}

func TestOnceSkipsABusyKeyButNotAnOutage(t *testing.T) {
	inFleet(t, func(f *fleet) {
		holder := f.lock(f.b, locker.Limit(2))
		ran, err := f.a.Once(f.ctx, key, time.Now(), f.mustNotRun, locker.SkipIfBusy(), locker.Limit(2))
		assert.False(f, ran)
		assert.NoError(f, err)
		require.NoError(f, holder.Unlock())

		f.a.link.fail(lostRequest, opMark)
		_, err = f.a.Once(f.ctx, key, time.Now(), f.mustNotRun, locker.SkipIfBusy())
		assert.ErrorIs(f, err, errDown)
	})
}

func TestOnceRunsOnlyLaterTicksWithinReach(t *testing.T) {
	inFleet(t, func(f *fleet) {
		last, err := f.a.LastTick(f.ctx, key)
		require.NoError(f, err)
		assert.Zero(f, last)

		now := time.Now()
		for _, step := range []struct {
			ahead time.Duration
			ran   bool
			err   error
		}{
			{0, true, nil},
			{0, false, nil},
			{-time.Hour, false, nil},
			{time.Microsecond - 1, false, nil},
			{365 * 24 * time.Hour, false, locker.ErrTickAhead},
			{locker.MaxTickLead + time.Microsecond, false, locker.ErrTickAhead},
			{time.Microsecond, true, nil},
			{locker.MaxTickLead, true, nil},
		} {
			ran, err := f.a.Once(f.ctx, key, now.Add(step.ahead), nothing)
			assert.Equal(f, step.ran, ran, "a tick %v ahead", step.ahead)
			assert.ErrorIs(f, err, step.err)
		}
		last, err = f.b.LastTick(f.ctx, key)
		require.NoError(f, err)
		assert.WithinDuration(f, now.Add(locker.MaxTickLead), last, 0)

		_, err = f.a.Once(f.ctx, key, time.Time{}, f.mustNotRun)
		assert.ErrorContains(f, err, "1970")
	})
}

func TestOnceKeepsItsKeyWhileASlowMarkIsWritten(t *testing.T) {
	inFleet(t, func(f *fleet) {
		tick := time.Now()
		first := once(f.ctx, f.a, tick, func(context.Context) error { f.a.link.fail(lostRequest, opMark); return nil })
		pass(time.Second)
		second := once(f.ctx, f.b, tick, f.mustNotRun)
		pass(3 * ttl)
		f.a.link.heal()
		assert.NoError(f, errors.Join(first.wait(), second.wait()))
	})
}

func TestOnceLeavesATickThatWasNotRunToTheNextCaller(t *testing.T) {
	inFleet(t, func(f *fleet) {
		tick := time.Now()
		_, err := f.a.Once(f.ctx, key, tick, func(context.Context) error { return errors.Join(locker.ErrNotRun, errDown) })
		assert.ErrorIs(f, err, errDown)
		ran, err := f.b.Once(f.ctx, key, tick, nothing)
		assert.NoError(f, err)
		assert.True(f, ran)
	})
}

func TestOnceRunsItsJobThoughHoldAtMostIsShorterThanARoundTrip(t *testing.T) {
	inFleet(t, func(f *fleet) {
		f.a.link.fail(slowReply(10*time.Millisecond), opMark)
		ran, err := f.a.Once(f.within(time.Minute), key, time.Now(), func(ctx context.Context) error {
			<-ctx.Done()
			return nil
		}, locker.HoldAtMost(time.Millisecond))
		assert.True(f, ran)
		assert.ErrorIs(f, err, locker.ErrHeldTooLong)
		assert.Len(f, f.a.saw(locker.EventGrant), 1)
	})
}
