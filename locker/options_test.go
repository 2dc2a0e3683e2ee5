package locker_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/locker/memlock"
)

func errOf[T any](_ T, err error) error { return err }

// lockingCalls are the methods that take a key and options.
func (f *fleet) lockingCalls(l *locker.Locker, opts ...locker.LockOption) map[string]func(key string) error {
	return map[string]func(string) error{
		"TryLock": func(key string) error { return errOf(l.TryLock(f.ctx, key, opts...)) },
		"Lock":    func(key string) error { return errOf(l.Lock(f.ctx, key, opts...)) },
		"Do":      func(key string) error { return l.Do(f.ctx, key, f.mustNotRun, opts...) },
		"Lead":    func(key string) error { return l.Lead(f.ctx, key, f.mustNotRun, opts...) },
		"Once":    func(key string) error { return errOf(l.Once(f.ctx, key, time.Now(), f.mustNotRun, opts...)) },
	}
}

func (f *fleet) keyedCalls(l *locker.Locker) map[string]func(key string) error {
	calls := f.lockingCalls(l)
	calls["Revoke"] = func(key string) error { return l.Revoke(f.ctx, key) }
	calls["LastTick"] = func(key string) error { return errOf(l.LastTick(f.ctx, key)) }
	return calls
}

func TestInvalidKeyIsRefusedEverywhere(t *testing.T) {
	eachInFleet(t, map[string]string{"empty": "", "too long": strings.Repeat("k", locker.MaxKeyLen+1)}, func(f *fleet, bad string) {
		for name, call := range f.keyedCalls(f.a.Locker) {
			assert.ErrorIs(f, call(bad), locker.ErrInvalidKey, name)
		}
		assert.ErrorIs(f, locker.Validate(bad), locker.ErrInvalidKey)
		assert.NoError(f, locker.Validate(strings.Repeat("k", locker.MaxKeyLen)))
	})
}

func TestInvalidLockOptionIsNamed(t *testing.T) {
	inFleet(t, func(f *fleet) {
		for want, opt := range map[string]locker.LockOption{
			"WaitAtMost(-1s)": locker.WaitAtMost(-time.Second),
			"HoldAtMost(0s)":  locker.HoldAtMost(0),
			"Limit(0)":        locker.Limit(0),
			"Limit(1001)":     locker.Limit(locker.MaxLimit + 1),
		} {
			for name, call := range f.lockingCalls(f.a.Locker, opt) {
				assert.ErrorContains(f, call(key), want, name)
			}
			assert.ErrorContains(f, locker.Validate(key, opt), want)
		}
		for _, name := range []string{"TryLock", "Lock", "Lead"} {
			assert.ErrorContains(f, f.lockingCalls(f.a.Locker, locker.SkipIfBusy())[name](key), name+" cannot skip")
		}
		assert.Zero(f, f.a.link.count(opTry))
	})
}

func TestNilLockerIsAnErrorNotAnUnlockedRun(t *testing.T) {
	inFleet(t, func(f *fleet) {
		for name, call := range f.lockingCalls(nil) {
			assert.ErrorContains(f, call(key), "Locker is nil", name)
		}
	})
}

func TestInvalidOptionIsNamed(t *testing.T) {
	for want, opt := range map[string]locker.Option{
		"WithTTL(10ns)":    locker.WithTTL(10),
		"WithTTL(999ms)":   locker.WithTTL(locker.MinTTL - time.Millisecond),
		"WithTTL(24h0m1s)": locker.WithTTL(locker.MaxTTL + time.Second),
		"has 0 bytes":      locker.WithHolder(""),
		"has 256 bytes":    locker.WithHolder(strings.Repeat("h", locker.MaxHolderLen+1)),
		"WithLogger":       locker.WithLogger(nil),
	} {
		assert.ErrorContains(t, errOf(locker.Open(t.Context(), memlock.New(), opt)), want)
	}
	assert.ErrorContains(t, errOf(locker.Open(t.Context(), nil)), "store is nil")
}

func TestDefaultsAndTheOpeningContextsReach(t *testing.T) {
	inFleet(t, func(f *fleet) {
		l, err := locker.Open(f.within(time.Second), f.store)
		require.NoError(f, err)
		defer func() { assert.NoError(f, l.Close()) }()
		assert.Equal(f, 10*time.Second, l.TTL())
		assert.Same(f, slog.Default(), l.Logger())
		require.NoError(f, l.Do(f.ctx, key, func(ctx context.Context) error {
			time.Sleep(3 * ttl)
			host, _ := os.Hostname()
			infos, err := l.List(ctx, key)
			require.Len(f, infos, 1)
			assert.Equal(f, fmt.Sprintf("%s:%d", host, os.Getpid()), infos[0].Holder)
			return err
		}))
	})
}

func TestShortestAndLongestLeaseTimesWork(t *testing.T) {
	eachInFleet(t, map[string]time.Duration{"shortest": locker.MinTTL, "longest": locker.MaxTTL}, func(f *fleet, d time.Duration) {
		require.NoError(f, errors.Join(f.a.Close(), f.b.Close()), "days of their renewals would be slow")
		p := f.start(locker.WithTTL(d))
		assert.Equal(f, d, p.TTL())
		lease := f.lock(p)
		pass(2 * d)
		assert.NoError(f, lease.Unlock())
	})
}

func TestOpenFailsPromptlyAndLeavesNothingOpen(t *testing.T) {
	eachInFleet(t, map[string]fault{"down": lostRequest, "silent": hang, "wrong password": refusal}, func(f *fleet, outage fault) {
		k := newLink(f, f.store)
		k.fail(outage)
		began := time.Now()
		assert.ErrorContains(f, errOf(locker.Open(f.ctx, k)), "open memory store")
		assert.LessOrEqual(f, time.Since(began), 5*time.Second)
		assert.Equal(f, 1, k.closes)
	})
}
