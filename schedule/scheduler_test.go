package schedule_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/schedule"
)

func TestAddRefusesBadInputWithTheCause(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		r, job := f.replica(), f.job(0)
		for spec, cause := range map[string]string{
			"":                            "gives no times",
			"CRON_TZ=UTC":                 "gives no times",
			"CRON_TZ=UTC TZ=UTC":          "only one setting",
			"CRON_TZ= @daily":             "time zone must be",
			"CRON_TZ=Local @daily":        "time zone must be",
			"CRON_TZ=Mars/Olympus @daily": "unknown time zone",
			"* * * * * *":                 "exactly 5 fields",
			"61 * * * *":                  "above maximum",
			"*/90 * * * *":                "@every 90m",
			"0 0 * * 8":                   "weekday 0-7",
			"0 0 */60 * *":                "a step of 60",
			"0 0 1 1,*/13 *":              "a step of 13",
			"*/90,5 * * * *":              "a step of 90",
			"0 0 * * */8":                 "a step of 8",
			"0 0 * * 1#2":                 "nth weekday",
			"0 0 * * 5L":                  "L is supported only",
			"0 0 15W * *":                 "nearest working day",
			"H * * * *":                   "hashed",
			"0 0 * * Monday":              "three letters",
			"TZ=UTC+8 @daily":             "is an offset",
			"@reboot":                     "no ticks",
			"0 0 30 2 *":                  "never fires",
			", * * * *":                   "never fires",
			"@fortnightly":                "unrecognized descriptor",
			"@every":                      "one duration",
			"@every 1y":                   "the units are",
			"@every 0s":                   "above zero",
			"@every -1m":                  "above zero",
			"@every 1500us":               "whole number of milliseconds",
		} {
			assert.ErrorContains(t, r.Add("job", spec, job), cause, spec)
		}
		assert.ErrorIs(t, r.Add("", everyMinute, job), locker.ErrInvalidKey)
		assert.ErrorContains(t, r.Add("job", everyMinute, nil), "function is nil")
		assert.ErrorContains(t, r.Add("job", everyMinute, job, schedule.CatchUp(-1)), "CatchUp")
		assert.ErrorContains(t, r.Add("job", everyMinute, job, schedule.Locking(locker.HoldAtMost(0))), "HoldAtMost")
		assert.ErrorContains(t, schedule.New(nil).Add("job", everyMinute, job), "Locker is nil")
		assert.ErrorContains(t, schedule.New(r.locks, schedule.WithLocation(nil)).Run(t.Context()), "location is nil")

		require.NoError(t, r.Add("job", everyMinute, job))
		assert.ErrorContains(t, r.Add("job", "@daily", job), "already in use")
	})
}

func TestJobsComeAndGoWhileRunning(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		r := f.replica().start()
		f.until(time.Minute - time.Millisecond)
		require.NoError(t, r.Add("job", everyMinute, f.job(0)))
		f.until(time.Minute)
		f.expectOnce(minutes(1))

		assert.True(t, r.Remove("job"))
		assert.False(t, r.Remove("job"))
		_, known := r.Next("job")
		assert.False(t, known)
		f.until(210 * time.Second)
		require.NoError(t, r.Add("job", "*/2 * * * *", f.job(0)))
		next, _ := r.Next("job")
		assert.Equal(t, 4*time.Minute, next.Sub(f.began))
		f.until(6 * time.Minute)
		f.expectOnce(minutes(1, 4, 6))
	})
}

func TestJobGetsItsTickInItsZoneAndTheValuesOfRunsContext(t *testing.T) {
	type key struct{}
	inFleet(t, func(t *testing.T, f *fleet) {
		ctx, cancel := context.WithCancel(context.WithValue(t.Context(), key{}, "value"))
		defer cancel()
		r := f.replica()
		require.NoError(t, r.Add("job", "CRON_TZ=Asia/Tokyo 1 9 * * *", func(ctx context.Context, tick time.Time) error {
			defer cancel()
			assert.Equal(t, "2000-01-01T09:01:00+09:00", tick.Format(time.RFC3339))
			assert.Equal(t, "value", ctx.Value(key{}))
			return nil
		}))
		require.NoError(t, r.Run(ctx))
	})
}

func TestSecondRunIsRefused(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		assert.ErrorContains(t, f.start(everyMinute, 0).Run(t.Context()), "already in progress")
		f.until(time.Minute)
		f.expectOnce(minutes(1))
	})
}

func TestRunEndsWhenTheLockerIsClosed(t *testing.T) {
	for _, at := range []time.Duration{0, 30 * time.Second, 65 * time.Second} {
		inFleet(t, func(t *testing.T, f *fleet) {
			r := f.replica()
			require.NoError(t, r.Add("job", everyMinute, f.job(20*time.Second)))
			time.AfterFunc(at, func() { assert.NoError(t, r.locks.Close()) })
			assert.ErrorIs(t, r.Run(t.Context()), locker.ErrClosed)
		})
	}
}
