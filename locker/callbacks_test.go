package locker_test

import (
	"context"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/locker"
)

// A handlerFunc is a log handler without the mutex of slog's own, on which a
// synctest bubble could not wait.
type handlerFunc func()

func (f handlerFunc) Enabled(context.Context, slog.Level) bool { return true }
func (f handlerFunc) WithAttrs([]slog.Attr) slog.Handler       { return f }
func (f handlerFunc) WithGroup(string) slog.Handler            { return f }

func (f handlerFunc) Handle(context.Context, slog.Record) error {
	f()
	return nil
}

// callbacks are the ways to have a Locker call a function of the user's.
var callbacks = map[string]func(fn func()) locker.Option{
	"logger": func(fn func()) locker.Option {
		return locker.WithLogger(slog.New(handlerFunc(fn)))
	},
	"observer": func(fn func()) locker.Option {
		return locker.WithObserver(locker.ObserverFunc(func(context.Context, locker.Event) { fn() }))
	},
}

// startUnchecked is start for a process whose own record of events is incomplete.
func (f *fleet) startUnchecked(opts ...locker.Option) *process {
	p := openProcess(f, f.store, opts...)
	f.Cleanup(func() { assert.NoError(f, p.Close()) })
	return p
}

func TestBlockedCallbackCostsNoLeaseAndKeepsNoKey(t *testing.T) {
	eachInFleet(t, callbacks, func(f *fleet, option func(func()) locker.Option) {
		unblock := make(chan struct{})
		defer close(unblock)
		var calls atomic.Int64
		p := f.startUnchecked(option(func() {
			calls.Add(1)
			<-unblock
		}))
		lease := f.lock(p)
		for range 50 {
			p.link.failNext(opRenew, lostRequest)
			pass(ttl / 2)
		}
		require.NoError(f, lease.Unlock())
		assert.NoError(f, f.try(f.b))
		assert.Positive(f, calls.Load())
	})
}

func TestBlockedObserverSoonCostsNoTimeAndBoundedMemory(t *testing.T) {
	inFleet(t, func(f *fleet) {
		unblock := make(chan struct{})
		defer close(unblock)
		var calls atomic.Int64
		p := f.startUnchecked(callbacks["observer"](func() {
			calls.Add(1)
			<-unblock
		}))
		began := time.Now()
		for range 10_100 {
			p.Locker.Observe(f.ctx, locker.Event{})
		}
		assert.Equal(f, 16*ttl/20, time.Since(began))
		pass(time.Second)
		assert.EqualValues(f, 10_000, calls.Load())
		assert.Contains(f, p.logged(), "dropped")
	})
}

func TestSlowObserverMissesNoEventAfterAStall(t *testing.T) {
	inFleet(t, func(f *fleet) {
		const callers, each = 20, 1000
		var seen atomic.Int64
		oneAtATime := make(chan struct{}, 1)
		p := f.startUnchecked(callbacks["observer"](func() {
			oneAtATime <- struct{}{}
			defer func() { <-oneAtATime }()
			if seen.Add(1) == 100 {
				time.Sleep(time.Second)
			}
			time.Sleep(100 * time.Microsecond)
		}))
		for range callers {
			go func() {
				for range each {
					p.Locker.Observe(f.ctx, locker.Event{})
					time.Sleep(5 * time.Millisecond)
				}
			}()
		}
		pass(time.Minute)
		assert.EqualValues(f, callers*each, seen.Load())
	})
}

func TestSlowReportsOfManyLossesDelayNoRenewal(t *testing.T) {
	eachInFleet(t, callbacks, func(f *fleet, option func(func()) locker.Option) {
		p := f.startUnchecked(option(func() { time.Sleep(ttl / 25) }))
		kept, revoked := f.lock(p), make([]*locker.Lease, 50)
		for i := range revoked {
			var err error
			revoked[i], err = p.Lock(f.ctx, "other", locker.Limit(len(revoked)))
			require.NoError(f, err)
		}
		require.NoError(f, f.b.Revoke(f.ctx, "other"))
		pass(5 * ttl)
		assert.ErrorIs(f, revoked[0].Err(), locker.ErrRevoked)
		assert.NoError(f, kept.Unlock())
	})
}

func TestPanickingObserverIsLoggedAndLeaksNoKey(t *testing.T) {
	inFleet(t, func(f *fleet) {
		p := f.startUnchecked(callbacks["observer"](func() { panic("no such metric") }))
		require.NoError(f, p.Do(f.ctx, key, nothing))
		assert.NoError(f, f.try(f.b))
		assert.Contains(f, p.logged(), "no such metric")
	})
}

func TestCallbackMayCloseItsLocker(t *testing.T) {
	eachInFleet(t, callbacks, func(f *fleet, option func(func()) locker.Option) {
		var p atomic.Pointer[process]
		closed := make(chan error, 1)
		p.Store(f.startUnchecked(option(func() { closed <- p.Load().Close() })))
		p.Load().link.failNext(opRenew, lostRequest)
		assert.NoError(f, <-closed)
	})
}

func TestBlockedCallbackDelaysNoRetryOfARenewal(t *testing.T) {
	eachInFleet(t, callbacks, func(f *fleet, option func(func()) locker.Option) {
		p := f.startUnchecked(option(func() { time.Sleep(ttl) }))
		before := p.link.count(opRenew)
		p.link.failNext(opRenew, lostRequest)
		pass(locker.RenewalInterval(ttl) + ttl/40)
		assert.Equal(f, before+2, p.link.count(opRenew))
		pass(time.Minute) // for the callback to return
	})
}
