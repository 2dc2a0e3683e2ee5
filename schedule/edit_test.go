package schedule_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/schedule"
)

func TestEditedSpecIsNotCaughtUpFromBeforeTheEdit(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		r := f.start("0 * * * *", 0)
		f.until(79 * time.Minute)
		r.stop()
		f.start("10 * * * *", 0, schedule.CatchUp(6*time.Hour))
		f.until(135 * time.Minute)
		f.expectOnce(minutes(60, 130))
		assert.Equal(t, "10 * * * *", f.info().Spec)
		assert.Empty(t, f.logged())
	})
}

func TestOldReplicaDoesNotUndoAnEditOfTheSpec(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		old := f.start("*/5 * * * *", 0)
		f.until(4 * time.Minute)
		edited := f.start("30 2 * * *", 0)
		f.until(6 * time.Minute)
		old.stop()
		f.until(149 * time.Minute)
		edited.stop()
		f.until(151 * time.Minute)
		f.start("30 2 * * *", 0)
		f.until(200 * time.Minute)
		f.expectOnce(minutes(5, 150))
		assert.Empty(t, f.logged())
	})
}

func TestSpecOfADeployThatWasUndoneIsForgotten(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		f.start("@hourly", 0)
		f.until(time.Minute)
		f.start("30 * * * *", 0).stop()
		f.until(61 * time.Minute)
		assert.Equal(t, "@hourly", f.info().Spec)
		f.expectOnce(minutes(60))
		f.expectMissed(1, 30*time.Minute, "different specs")
	})
	for _, hours := range []int{3, 24, 49} { // each tick of the other spec is one of this
		inFleet(t, func(t *testing.T, f *fleet) {
			r := f.start("@hourly", 0)
			f.until(time.Minute)
			f.start("@daily", 0).stop()
			f.until(time.Duration(hours)*time.Hour + time.Minute)
			assert.Equal(t, hours > 24, f.info().Spec == "@hourly")
			r.stop()
			f.until(time.Duration(hours+3)*time.Hour + time.Minute)
			f.start("@hourly", 0)
			assert.EqualValues(t, hours+3, int64(len(f.done))+f.info().Missed, "ticks run or reported")
		})
	}
}

func TestNewSpecsTickBehindAnOldReplicasRunIsReported(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		f.start("*/10 * * * *", 35*time.Minute)
		f.until(5 * time.Minute)
		f.start("15 * * * *", 0)
		f.until(31 * time.Minute)
		assert.EqualValues(t, 2, f.info().Missed, "at 15 and 20 minutes")
		assert.Equal(t, "15 * * * *", f.info().Spec)
	})
}

func TestTickJustBeforeAnEditOfTheSpecIsReported(t *testing.T) {
	inFleet(t, func(_ *testing.T, f *fleet) {
		r := f.start("0 * * * *", 0)
		f.until(time.Hour - time.Second)
		r.stop()
		f.until(time.Hour + time.Second)
		f.start("0,30 * * * *", 0)
		f.expectMissed(1, time.Hour, "its spec was changed")
	})
}

func TestMarkOfAnotherSpecStartsNoCatchUp(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		f.until(79 * time.Minute)
		_, err := f.replica().locks.Once(t.Context(), "job", f.began.Add(time.Hour), func(context.Context) error { return nil })
		require.NoError(t, err)
		f.start("10 * * * *", 0)
		f.until(131 * time.Minute)
		f.expectOnce(minutes(130))
	})
}

func TestSpecThatIsEditedBackCatchesNothingUp(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		first := f.start("@hourly", 0, schedule.EveryTick())
		f.until(59 * time.Minute)
		second := f.start("30 4 * * *", 0)
		f.until(61 * time.Minute)
		first.stop()
		f.until(250 * time.Minute)
		second.stop()
		f.until(280 * time.Minute)
		f.start("@hourly", 0, schedule.EveryTick())
		f.expectOnce(minutes(60))
		assert.EqualValues(t, 4, f.info().Missed, "4:30, and three hours that may have been owed")
	})
}

func TestMarkOfTheFirstReleaseHidesNoTickAfterADeployThatWasUndone(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		r := f.start("@hourly", 0)
		f.until(time.Minute)
		f.start("@daily", 0).stop()
		f.until(61 * time.Minute)
		r.stop()
		f.until(2 * time.Hour)
		_, err := r.locks.Once(t.Context(), "job", time.Now(), func(context.Context) error { return nil })
		require.NoError(t, err)
		f.until(250 * time.Minute)
		f.start("@hourly", 0)
		f.expectMissed(2, 4*time.Hour, "different specs")
	})
}

func TestOldSpecsTickThatTheNewOnesOvertakesIsReportedOnce(t *testing.T) {
	inFleet(t, func(_ *testing.T, f *fleet) {
		old := []*replica{f.start("0,20 * * * *", 0), f.start("0,20 * * * *", 0)}
		f.until(5 * time.Minute)
		f.start("25 * * * *", 0)
		for _, isCut := range []bool{true, false} {
			for _, r := range old {
				r.link.cut.Store(isCut)
			}
			f.until(time.Since(f.began) + 25*time.Minute)
		}
		f.until(61 * time.Minute)
		f.expectOnce(minutes(25, 60))
		f.expectMissed(1, 20*time.Minute, "different specs")
	})
}

func TestOldSpecsTickThatLosesTheRaceForTheKeyIsReportedAtOnce(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		old := f.start("20 * * * *", 0)
		f.until(5 * time.Minute)
		f.start("25 * * * *", 0)
		lease, err := f.replica().locks.Lock(t.Context(), "job")
		require.NoError(t, err)
		f.until(21 * time.Minute)
		old.link.cut.Store(true) // it loses its place in the line
		f.until(26 * time.Minute)
		require.NoError(t, lease.Unlock())
		f.until(27 * time.Minute)
		old.link.cut.Store(false)
		f.until(28 * time.Minute)
		f.expectOnce(minutes(25))
		f.expectMissed(1, 20*time.Minute, "different specs")
	})
}

func TestTickThatBothSpecsMissCountsOnce(t *testing.T) {
	inFleet(t, func(_ *testing.T, f *fleet) {
		old := f.start("*/10 * * * *", 0)
		f.until(time.Minute)
		f.start("*/20 * * * *", 0).stop()
		old.link.cut.Store(true)
		f.until(55 * time.Minute)
		old.link.cut.Store(false)
		f.until(56 * time.Minute)
		f.expectOnce(minutes(50))
		f.expectMissed(4, 40*time.Minute, "different specs")
	})
}

func TestOvertakenTickIsReportedThoughAnotherOldReplicaStarts(t *testing.T) {
	inFleet(t, func(_ *testing.T, f *fleet) {
		old := f.start("20 * * * *", 0)
		f.until(5 * time.Minute)
		f.start("25 * * * *", 0)
		old.link.cut.Store(true)
		f.until(26 * time.Minute)
		f.start("20 * * * *", 0)
		old.link.cut.Store(false)
		f.until(81 * time.Minute)
		f.expectOnce(minutes(25, 80))
		f.expectMissed(1, 20*time.Minute, "different specs")
	})
}

func TestTickOfTheFirstReleaseIsNotMissedForAnOlderSpec(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		old := f.start("*/10 * * * *", 0)
		f.until(time.Minute)
		f.start("@daily", 0)
		old.link.cut.Store(true)
		first := f.replica()
		for _, m := range minutes(10, 20, 30) {
			f.until(m)
			_, err := first.locks.Once(t.Context(), "job", time.Now(), func(context.Context) error { return nil })
			assert.NoError(t, err)
		}
		old.link.cut.Store(false)
		f.until(31 * time.Minute)
		assert.Zero(t, f.info().Missed, f.logged())
	})
}

func TestOldSpecsWaitingTickIsReportedThoughItsReplicaStops(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		old := f.start("20 * * * *", 0)
		f.until(5 * time.Minute)
		f.start("15 * * * *", 10*time.Minute)
		f.until(22 * time.Minute)
		old.stop()
		f.until(90 * time.Minute)
		f.expectOnce(minutes(15, 75))
		assert.EqualValues(t, 1, f.info().Missed)
	})
}

func TestThreeSpecsReportNoTickThatRan(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		f.start("*/10 * * * *", 0)
		f.until(time.Minute)
		f.start("25 * * * *", 0)
		f.until(22 * time.Minute)
		f.start("*/15 * * * *", 0)
		f.until(62 * time.Minute)
		f.expectOnce(minutes(10, 20, 25, 30, 40, 45, 50, 60))
		assert.Zero(t, f.info().Missed, f.logged())
	})
}
