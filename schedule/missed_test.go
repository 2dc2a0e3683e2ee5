package schedule_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/schedule"
)

// info returns what Jobs says of the job "job".
func (f *fleet) info() locker.JobInfo {
	f.t.Helper()
	jobs, err := f.replica().locks.Jobs(f.t.Context(), "job")
	require.NoError(f.t, err)
	require.Len(f.t, jobs, 1)
	return jobs[0]
}

// expectMissed checks Jobs, the observer and the log.
func (f *fleet) expectMissed(count int64, last time.Duration, reason string) {
	f.t.Helper()
	info := f.info()
	assert.Equal(f.t, count, info.Missed)
	assert.Equal(f.t, last, info.LastMissed.Sub(f.began))
	assert.Contains(f.t, info.MissedReason, reason)
	assert.Contains(f.t, f.logged(), reason)
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, e := range f.events {
		count -= e.Missed
	}
	assert.Zero(f.t, count, "not observed")
}

func TestTickThatWasBegunIsFinishedHoweverLate(t *testing.T) {
	for name, end := range map[string]func(*replica){
		"stopped": func(r *replica) { r.stop() },
		"killed":  func(r *replica) { r.link.cut.Store(true); r.stop() },
	} {
		t.Run(name, func(t *testing.T) {
			inFleet(t, func(t *testing.T, f *fleet) {
				r := f.start("@daily", time.Minute, schedule.CatchUp(0))
				f.until(day + 12*time.Second)
				assert.Equal(t, locker.OutcomeRunning, f.info().Outcome)
				end(r)
				f.until(day + time.Hour)
				assert.Equal(t, locker.OutcomeInterrupted, f.info().Outcome)

				f.start("@daily", time.Minute, schedule.CatchUp(0))
				f.until(day + 2*time.Hour)
				f.expect([]time.Duration{day, day}, []time.Duration{day})
				info := f.info()
				assert.Equal(t, []any{"@daily", locker.OutcomeSucceeded, time.Minute, day, 2 * day, int64(0)},
					[]any{info.Spec, info.Outcome, info.Duration, info.LastTick.Sub(f.began), info.Next.Sub(f.began), info.Missed})
				assert.NotEmpty(t, info.Holder)
			})
		})
	}
}

func TestFirstTickThatFallsInADeployIsRun(t *testing.T) {
	for _, down := range []time.Duration{3 * time.Second, 5 * time.Minute} {
		inFleet(t, func(_ *testing.T, f *fleet) {
			r := f.start("30 2 * * *", 0)
			f.until(150*time.Minute - time.Second)
			r.stop()
			time.Sleep(down)
			f.start("30 2 * * *", 0)
			f.expectOnce(minutes(150))
		})
	}
}

// downForFiveHours runs the first hour's tick, and starts three replicas half an hour after the sixth.
func (f *fleet) downForFiveHours(opts ...schedule.JobOption) {
	r := f.start("@hourly", 0, opts...)
	f.until(70 * time.Minute)
	r.stop()
	f.until(390 * time.Minute)
	for range 3 {
		f.start("@hourly", time.Second, opts...)
	}
	f.until(400 * time.Minute)
}

func TestTicksOfADowntimeAreEachRunOrReported(t *testing.T) {
	for name, c := range map[string]struct {
		opts   []schedule.JobOption
		run    []time.Duration
		missed int64
		last   time.Duration
	}{
		"merged":             {nil, minutes(60, 360), 4, 5 * time.Hour},
		"too old":            {[]schedule.JobOption{schedule.CatchUp(time.Minute)}, minutes(60), 5, 6 * time.Hour},
		"each, within reach": {[]schedule.JobOption{schedule.EveryTick(), schedule.CatchUp(3 * time.Hour)}, minutes(60, 240, 300, 360), 2, 3 * time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			inFleet(t, func(_ *testing.T, f *fleet) {
				f.downForFiveHours(c.opts...)
				f.expectOnce(c.run)
				f.expectMissed(c.missed, c.last, "no replica was running")
			})
		})
	}
}

func TestEveryTickRunsEachInOrder(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		f.downForFiveHours(schedule.EveryTick())
		f.expectOnce(minutes(60, 120, 180, 240, 300, 360))
		assert.Empty(t, f.logged())
	})
	inFleet(t, func(_ *testing.T, f *fleet) {
		for range 2 {
			f.start(everyMinute, 150*time.Second, schedule.EveryTick())
		}
		f.until(9 * time.Minute)
		f.expect(minutes(1, 2, 3, 4), minutes(1, 2, 3))
	})
}

func TestTicksInAnOutageAreReported(t *testing.T) {
	inFleet(t, func(_ *testing.T, f *fleet) {
		r := f.start("@every 5s", 0)
		f.until(6 * time.Second)
		r.link.cut.Store(true)
		f.until(21 * time.Second)
		r.link.cut.Store(false)
		f.until(24 * time.Second)
		f.expectOnce([]time.Duration{5 * time.Second, 20 * time.Second})
		f.expectMissed(2, 15*time.Second, errCut.Error())
	})
}

func TestTicksMergedIntoALongRunOrSkippedAreReported(t *testing.T) {
	inFleet(t, func(_ *testing.T, f *fleet) {
		f.start(everyMinute, 200*time.Second)
		f.until(5 * time.Minute)
		f.expectMissed(2, 3*time.Minute, "an earlier run had not ended")
	})
	inFleet(t, func(t *testing.T, f *fleet) {
		lease, err := f.start(everyMinute, 0, schedule.Locking(locker.SkipIfBusy())).locks.Lock(t.Context(), "job")
		require.NoError(t, err)
		f.until(3 * time.Minute)
		f.expectMissed(2, 2*time.Minute, "busy")
		require.NoError(t, lease.Unlock())
	})
}

func TestTickThatNoReplicaCanRunIsReportedWithItsError(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		r := f.replica()
		require.NoError(t, r.Add("job", everyMinute, func(_ context.Context, tick time.Time) error {
			if tick.Sub(f.began) == time.Minute {
				return fmt.Errorf("%w: no paper", locker.ErrNotRun)
			}
			return errors.New("no ink")
		}))
		r.start()
		f.until(150 * time.Second)
		f.expectMissed(1, time.Minute, "no paper")
		assert.Equal(t, []any{locker.OutcomeFailed, "no ink"}, []any{f.info().Outcome, f.info().Error})
	})
}

func TestMarkOfTheFirstReleaseCountsAsTheJobHavingBeenSeen(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		f.until(150 * time.Minute)
		_, err := f.replica().locks.Once(t.Context(), "job", f.began.Add(time.Hour), func(context.Context) error { return nil })
		require.NoError(t, err)
		f.start("@hourly", 0)
		f.expectOnce(minutes(120))
	})
}

func TestTicksLeftToTheFirstReleaseAreLoggedUnlessTheyWereSeenToRun(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		runAsFirstRelease := func(tick time.Duration) {
			_, err := f.replica().locks.Once(t.Context(), "job", f.began.Add(tick), func(context.Context) error {
				time.Sleep(time.Minute)
				return nil
			})
			require.NoError(t, err)
		}
		r := f.start("@hourly", 0)
		f.until(time.Hour - time.Second)
		runAsFirstRelease(time.Hour)
		f.until(2*time.Hour - 2*time.Minute)
		runAsFirstRelease(2 * time.Hour)
		f.until(121 * time.Minute)
		r.stop()
		assert.Empty(t, f.logged())

		f.until(5 * time.Hour)
		runAsFirstRelease(5 * time.Hour)
		f.start("@hourly", 0)
		assert.Contains(t, f.logged(), "ticks=2 before=2000-01-01T05:00:00")
		assert.Zero(t, f.info().Missed)
	})
}

func TestJobGoesOnWhileItsRecordIsRefused(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		for range 2 {
			r := f.replica()
			r.link.refusesRecords.Store(true)
			require.NoError(t, r.Add("job", everyMinute, f.job(time.Second)))
			r.start()
		}
		f.until(190 * time.Second)
		f.expectOnce(minutes(1, 2, 3))
		assert.Contains(t, f.logged(), "without its record")
		assert.NotContains(t, f.logged(), "missed")
	})
}

func TestJobsThatWaitForTheirKeysHoldUpNoOther(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		r := f.replica()
		for i := range 600 {
			lease, err := r.locks.Lock(t.Context(), fmt.Sprint(i))
			require.NoError(t, err)
			defer lease.Unlock() //nolint:errcheck // the test is over
			require.NoError(t, r.Add(fmt.Sprint(i), "1 * * * *", func(context.Context, time.Time) error { return nil }))
		}
		require.NoError(t, r.Add("job", "@every 60001ms", f.job(0)))
		r.start()
		f.until(123 * time.Second)
		assert.Equal(t, locker.OutcomeSucceeded, f.info().Outcome)
		r.stop()
	})
}

func TestTicksBehindAHungRunAreReportedWhileItHangs(t *testing.T) {
	for replicas := range 2 {
		inFleet(t, func(_ *testing.T, f *fleet) {
			for range replicas + 1 {
				f.start("*/10 * * * *", 100*time.Hour)
			}
			f.until(65 * time.Minute)
			f.expect(minutes(10), nil)
			f.expectMissed(4, 50*time.Minute, "an earlier run had not ended")
		})
	}
}

func TestReplicaThatSkipsABusyKeyAsksOncePerTick(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		f.start(everyMinute, 200*time.Second, schedule.Locking(locker.SkipIfBusy()))
		f.until(70 * time.Second)
		f.start(everyMinute, 0, schedule.Locking(locker.SkipIfBusy()))
		f.until(4 * time.Minute)
		assert.Less(t, len(f.events), 30)
	})
}

func TestWildClockSettlesNothing(t *testing.T) {
	startAhead := func(f *fleet, spec string, lead time.Duration) {
		wild := f.replica()
		wild.skew.Store(int64(lead))
		require.NoError(f.t, wild.Add("job", spec, f.job(0)))
		wild.start()
	}
	inFleet(t, func(t *testing.T, f *fleet) { // while it waits for the key, its tick comes within reach
		f.start("*/5 * * * *", 12*time.Minute, schedule.EveryTick())
		f.until(6 * time.Minute)
		startAhead(f, "*/5 * * * *", 15*time.Minute)
		f.until(30 * time.Minute)
		assert.Equal(t, minutes(5, 10, 15), f.started)
	})
	inFleet(t, func(_ *testing.T, f *fleet) {
		f.start("*/10 * * * *", 0)
		f.until(11 * time.Minute)
		startAhead(f, "@daily", 5*time.Hour)
		f.until(31 * time.Minute)
		f.expectOnce(minutes(10, 20, 30))
	})
}

func TestTicksAfterADeathAreNotBlamedOnItsRun(t *testing.T) {
	inFleet(t, func(_ *testing.T, f *fleet) {
		dead := f.start("@hourly", time.Minute)
		f.until(time.Hour + time.Second)
		dead.link.cut.Store(true)
		dead.stop()
		f.until(250 * time.Minute)
		f.start("@hourly", 0)
		f.expectMissed(2, 3*time.Hour, "no replica was running")
		dead.link.cut.Store(false)
	})
}
