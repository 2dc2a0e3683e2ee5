package schedule_test

import (
	"context"
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/schedule"
)

const (
	everyMinute = "* * * * *"
	day         = 24 * time.Hour
)

func TestShortJobOnSkewedReplicasRunsOncePerTick(t *testing.T) {
	inFleet(t, func(_ *testing.T, f *fleet) {
		f.until(20 * time.Second)
		for i := range 5 {
			f.start(everyMinute, time.Millisecond).skew.Store(int64(time.Duration(i-2) * 3 * time.Second))
		}
		f.until(5*time.Minute + 30*time.Second)
		f.expectOnce(minutes(1, 2, 3, 4, 5))
		assert.Empty(f.t, f.logged())
	})
}

func TestReplicasInDifferentLocalZonesHaveTheSameTicks(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		for _, hours := range []int{-1, 0, 1} {
			local := time.FixedZone("local", hours*3600)
			s := schedule.New(f.replica().locks, schedule.WithClock(func() time.Time { return time.Now().In(local) }))
			require.NoError(t, s.Add("job", "30 1 * * *", f.job(0)))
			(&replica{Scheduler: s, t: t}).start()
		}
		f.until(3 * time.Hour)
		f.expectOnce(minutes(90))
	})
}

func TestDailyJobRunsOnceOnBothDaylightSavingDays(t *testing.T) {
	york, err := time.LoadLocation("America/New_York")
	require.NoError(t, err)
	for _, c := range []struct {
		spec     string
		midnight time.Time
		want     time.Duration
	}{
		{"30 2 * * *", time.Date(2000, 4, 2, 0, 0, 0, 0, york), 2 * time.Hour},
		{"30 1 * * *", time.Date(2000, 4, 2, 0, 0, 0, 0, york), 90 * time.Minute},
		{"30 2 * * *", time.Date(2000, 10, 29, 0, 0, 0, 0, york), 210 * time.Minute},
		{"30 1 * * *", time.Date(2000, 10, 29, 0, 0, 0, 0, york), 90 * time.Minute},
	} {
		inFleet(t, func(t *testing.T, f *fleet) {
			f.began = c.midnight
			f.until(0)
			for range 2 {
				r := f.replica(schedule.WithLocation(york))
				require.NoError(t, r.Add("job", c.spec, f.job(0)))
				r.start()
			}
			f.until(4 * time.Hour)
			f.expectOnce([]time.Duration{c.want})
		})
	}
}

func TestReplicaAYearAheadIsRefusedAndRecoversWhenItsClockIsMended(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		sane, wild := f.start(everyMinute, 0), f.start(everyMinute, 0)
		wild.skew.Store(int64(365 * day))
		f.until(2*time.Minute + 30*time.Second)
		f.expectOnce(minutes(1, 2))
		require.NotEmpty(t, f.failedTicks())
		assert.ErrorIs(t, f.failedTicks()[0].Err, locker.ErrTickAhead)
		assert.Contains(t, f.logged(), "check this host's clock")

		sane.stop()
		wild.skew.Store(0)
		f.until(4 * time.Minute)
		f.expectOnce(minutes(1, 2, 3, 4))
	})
}

func TestClockSetBackRepeatsNoTick(t *testing.T) {
	inFleet(t, func(_ *testing.T, f *fleet) {
		r := f.start(everyMinute, 0)
		f.until(3*time.Minute + time.Second)
		r.skew.Store(int64(-2 * time.Minute))
		f.until(6*time.Minute + time.Second)
		f.expectOnce(minutes(1, 2, 3, 4))
	})
}

// To a process, a suspension is a wall clock that leaps while its timers stand still.
func TestAfterASuspensionTheNewestTickRunsWithinASecond(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		f.until(5*time.Hour + 30*time.Minute)
		r := f.replica()
		r.skew.Store(int64(-5 * time.Hour))
		require.NoError(t, r.Add("job", "@hourly", f.job(0)))
		r.start().skew.Store(0)
		f.until(5*time.Hour + 30*time.Minute + time.Second)
		f.expectOnce(minutes(300))
	})
}

func TestTenThousandIdleJobsNeedNoGoroutines(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		const jobs = 10_000
		f.until(30 * time.Second)
		r := f.replica()
		before := runtime.NumGoroutine()
		var runs atomic.Int64
		for i := range jobs {
			require.NoError(t, r.Add(fmt.Sprint("job", i), fmt.Sprintf("%d * * * *", 1+i%10), func(context.Context, time.Time) error {
				runs.Add(1)
				return nil
			}))
		}
		r.start()
		assert.Less(t, runtime.NumGoroutine(), before+10)
		f.until(11 * time.Minute)
		assert.EqualValues(t, jobs, runs.Load())
		assert.Less(t, runtime.NumGoroutine(), before+10)
	})
}
