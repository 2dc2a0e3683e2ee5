package locker_test

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/locker"
)

// first sorts before key, and last after it.
const first, last = "\x00first", "\xfflast"

func (f *fleet) requireNothingHeldBut(n int) {
	infos, err := f.a.List(f.ctx, "")
	require.NoError(f, err)
	require.Len(f, infos, n)
}

func TestDoAllHoldsEachKeyOnce(t *testing.T) {
	inFleet(t, func(f *fleet) {
		keys := []string{last, key, first, key}
		require.NoError(f, f.a.DoAll(f.ctx, keys, func(ctx context.Context) error {
			for _, k := range keys {
				lease, ok := locker.LeaseFor(ctx, k)
				require.True(f, ok)
				assert.NoError(f, lease.Err())
			}
			f.requireNothingHeldBut(3)
			assert.ErrorIs(f, f.a.DoAll(ctx, []string{"other", last}, f.mustNotRun), locker.ErrNested)
			return nil
		}))
		assert.Equal(f, []string{last, key, first, key}, keys)
		assert.Len(f, f.a.saw(locker.EventJob), 1)
		f.requireNothingHeldBut(0)
	})
}

func TestDoAllRefusesBadKeysWithNothingHeld(t *testing.T) {
	var many []string
	for i := range locker.MaxKeys + 1 {
		many = append(many, strconv.Itoa(i))
	}
	eachInFleet(t, map[string][]string{
		"none": nil, "empty": {key, ""}, "too long": {key, strings.Repeat("z", locker.MaxKeyLen+1)}, "too many": many,
	}, func(f *fleet, keys []string) {
		assert.ErrorIs(f, f.a.DoAll(f.ctx, keys, f.mustNotRun), locker.ErrInvalidKey)
		assert.Zero(f, f.a.link.count(opTry))
		assert.NoError(f, f.a.DoAll(f.ctx, slices.Repeat(many[1:], 2), nothing))
	})
}

func TestDoAllBoundsTheWaitForAllKeysTogether(t *testing.T) {
	inFleet(t, func(f *fleet) {
		brief, err := f.b.Lock(f.ctx, first)
		require.NoError(f, err)
		time.AfterFunc(2*time.Second, func() { _ = brief.Unlock() })
		held := f.lock(f.b)
		began := time.Now()
		assert.ErrorIs(f, f.a.DoAll(f.ctx, []string{key, first}, f.mustNotRun, locker.WaitAtMost(3*time.Second)), locker.ErrBusy)
		assert.Equal(f, 3*time.Second, time.Since(began))
		assert.NoError(f, f.a.DoAll(f.ctx, []string{key, first}, f.mustNotRun, locker.SkipIfBusy()))
		f.requireNothingHeldBut(1)
		require.NoError(f, held.Unlock())
	})
}

func TestDoAllEndsItsJobWithAnyLease(t *testing.T) {
	eachInFleet(t, map[string]string{"first": first, "last": last}, func(f *fleet, revoked string) {
		job := spawn(func() error { return f.a.DoAll(f.ctx, []string{first, last}, untilCancelled) })
		require.NoError(f, f.b.Revoke(f.ctx, revoked))
		assert.ErrorIs(f, job.wait(), locker.ErrRevoked)
		f.requireNothingHeldBut(0)
	})
}

func TestDoAllStartsAgainIfItLosesAKeyWhileItWaits(t *testing.T) {
	inFleet(t, func(f *fleet) {
		held := f.lock(f.b)
		job := spawn(func() error {
			return f.a.DoAll(f.ctx, []string{first, key}, func(ctx context.Context) error {
				time.Sleep(time.Second / 2)
				return ctx.Err()
			}, locker.HoldAtMost(time.Second))
		})
		require.NoError(f, f.b.Revoke(f.ctx, first))
		pass(3 * ttl)
		require.True(f, job.running())
		require.NoError(f, held.Unlock())
		assert.NoError(f, job.wait())
	})
}

func TestDoAllFreesItsKeysAfterAPanic(t *testing.T) {
	inFleet(t, func(f *fleet) {
		assert.Panics(f, func() { _ = f.a.DoAll(f.ctx, []string{first, last}, func(context.Context) error { panic("job") }) })
		f.requireNothingHeldBut(0)
	})
}

func TestSharersEnterInGrowingGroupsBetweenExclusiveCallers(t *testing.T) {
	inFleet(t, func(f *fleet) {
		closing, stop := context.WithCancel(f.ctx)
		for _, p := range []*process{f.b, f.start()} {
			defer spawn(func() (err error) {
				for err == nil {
					err = p.Do(closing, key, func(context.Context) error { time.Sleep(time.Second / 10); return nil })
					time.Sleep(time.Millisecond) // or it would race the next group for its place in line, and might split it
				}
				return err
			}).wait() //nolint:errcheck // it ends with its context
		}
		defer stop()
		began := time.Now()
		var calls []*call
		for range 50 {
			calls = append(calls, f.do(f.a, func(context.Context) error { time.Sleep(time.Second); return nil }, locker.Shared()))
		}
		for _, c := range calls {
			assert.NoError(f, c.wait())
		}
		assert.Less(f, time.Since(began), 6*time.Second)
	})
}

func TestBusyKeyHasOneClaimFromEachProcess(t *testing.T) {
	inFleet(t, func(f *fleet) {
		held := f.lock(f.b)
		var calls []*call
		for range 50 {
			calls = append(calls, f.do(f.a, nothing, locker.Shared()))
		}
		assert.Equal(f, 1, f.a.link.count(opTry))
		require.NoError(f, held.Unlock())
		for _, c := range calls {
			assert.NoError(f, c.wait())
		}
	})
}
