package lockertest

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/locker"
)

func (r *fixture) runsTick(l *locker.Locker, key string, tick time.Time) bool {
	r.Helper()
	ran, err := l.Once(r.ctx, key, tick, nothing)
	require.NoError(r, err)
	return ran
}

func onceRunsEachTickOnce(r *fixture) {
	lockers := r.openMany(3)
	start := time.Now().Add(-time.Minute)
	for i := range 5 {
		tick := start.Add(time.Duration(i) * time.Second)
		var runs, reported atomic.Int64
		r.together(2*len(lockers), func(i int) error {
			ran, err := lockers[i%len(lockers)].Once(r.ctx, r.key, tick, func(context.Context) error {
				runs.Add(1)
				return nil
			})
			if ran {
				reported.Add(1)
			}
			return err
		})
		require.EqualValues(r, 1, runs.Load(), "runs of tick %d", i)
		require.EqualValues(r, 1, reported.Load(), "callers that said they ran tick %d", i)
	}
}

func onceOrdersTicksToTheMicrosecond(r *fixture) {
	a, b := r.open(), r.open()
	tick := time.Now().Truncate(time.Second).Add(-123457 * time.Microsecond)
	require.True(r, r.runsTick(a, r.key, tick))
	require.NoError(r, a.Close(), "the mark must outlive its session")

	assert.False(r, r.runsTick(b, r.key, tick.In(time.FixedZone("east", 9*3600))))
	assert.False(r, r.runsTick(b, r.key, tick.Add(-time.Microsecond)))
	assert.True(r, r.runsTick(b, r.key, tick.Add(time.Microsecond)))
	last, err := b.LastTick(r.ctx, r.key)
	require.NoError(r, err)
	assert.WithinDuration(r, tick.Add(time.Microsecond), last, 0)

	for _, suffix := range []string{"a", "A", "a ", "a\x00", "/..", "\xff"} {
		assert.True(r, r.runsTick(b, r.key+suffix, tick), "the key that ends in %q has a mark of its own", suffix)
	}
	r.awaitHolders(b, 0)
}

func onceCountsAFailureAsARun(r *fixture) {
	failure, tick := errors.New("the job failed"), time.Now()
	ran, err := r.open().Once(r.ctx, r.key, tick, func(context.Context) error { return failure })
	assert.True(r, ran)
	assert.ErrorIs(r, err, failure)
	assert.False(r, r.runsTick(r.open(), r.key, tick))
}

func onceRepeatsAnInterruptedTick(r *fixture) {
	tick := time.Now()
	ctx, shutDown := context.WithCancel(r.ctx)
	defer shutDown()
	ran, err := r.open().Once(ctx, r.key, tick, func(ctx context.Context) error {
		shutDown()
		return ctx.Err()
	})
	assert.True(r, ran)
	assert.ErrorIs(r, err, context.Canceled)
	assert.True(r, r.runsTick(r.open(), r.key, tick))
}

func onceRefusesATickFarAhead(r *fixture) {
	l := r.open()
	ran, err := l.Once(r.ctx, r.key, time.Now().Add(2*locker.MaxTickLead), nothing)
	assert.False(r, ran)
	assert.ErrorIs(r, err, locker.ErrTickAhead)
	assert.True(r, r.runsTick(l, r.key, time.Now()))
	assert.True(r, r.runsTick(l, r.key, time.Now().Add(locker.MaxTickLead/2)), "a clock that is only somewhat ahead")
}
