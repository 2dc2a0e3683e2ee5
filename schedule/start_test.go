package schedule_test

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/schedule"
)

func TestCatchUpRunsTheNewestMissedTickOnce(t *testing.T) {
	for within, want := range map[time.Duration][]time.Duration{
		0: minutes(10), 4 * time.Minute: minutes(10), 6 * time.Minute: minutes(10, 40), math.MaxInt64: minutes(10, 40),
	} {
		inFleet(t, func(_ *testing.T, f *fleet) {
			first := f.start("@every 10m", 0)
			f.until(11 * time.Minute)
			first.stop()
			f.until(45 * time.Minute)
			for range 3 {
				f.start("@every 10m", 0, schedule.CatchUp(within))
			}
			f.until(46 * time.Minute)
			f.expectOnce(want)
		})
	}
}

func TestCatchUpLeavesAJobThatNeverRan(t *testing.T) {
	inFleet(t, func(_ *testing.T, f *fleet) {
		f.until(61 * time.Second)
		f.start(everyMinute, 0, schedule.CatchUp(day))
		f.until(2 * time.Minute)
		f.expectOnce(minutes(2))
	})
}

func TestCatchUpOutlastsAnOutageAtTheStart(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		r := f.start("@every 10m", 0, schedule.CatchUp(time.Hour))
		f.until(11 * time.Minute)
		r.stop()
		f.until(25 * time.Minute)
		r.link.cut.Store(true)
		r.start()
		f.until(26 * time.Minute)
		require.Contains(t, f.logged(), errCut.Error())
		r.link.cut.Store(false)
		f.until(27 * time.Minute)
		f.expectOnce(minutes(10, 20))
	})
}

func TestRestartAroundATickRunsItOnce(t *testing.T) {
	for _, stopAt := range []time.Duration{-2 * time.Second, -1, 0, 1, time.Second} {
		for _, away := range []time.Duration{0, 1, 5 * time.Second} {
			inFleet(t, func(_ *testing.T, f *fleet) {
				r := f.replica()
				require.NoError(f.t, r.Add("job", everyMinute, f.instantJob))
				r.start()
				time.Sleep(2*time.Minute + stopAt)
				r.stop()
				time.Sleep(away)
				r.start()
				f.until(150 * time.Second)
				f.expectOnce(minutes(1, 2))
			})
		}
	}
}

func TestReplicaThatStartsMidRunTakesOverWhenTheRunnerStops(t *testing.T) {
	inFleet(t, func(_ *testing.T, f *fleet) {
		old := f.start("@hourly", 20*time.Minute)
		f.until(70 * time.Minute)
		f.start("@hourly", 20*time.Minute)
		old.stop()
		f.until(100 * time.Minute)
		f.expect(minutes(60, 60), minutes(60))
	})
}

func TestReplicaThatStartsMidRunDoesNotRepeatIt(t *testing.T) {
	inFleet(t, func(_ *testing.T, f *fleet) {
		f.start("@hourly", 20*time.Minute)
		f.until(70 * time.Minute)
		f.start("@hourly", 20*time.Minute)
		f.until(110 * time.Minute)
		f.expectOnce(minutes(60))
	})
}
