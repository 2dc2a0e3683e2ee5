package schedule_test

import (
	"context"
	"errors"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/schedule"
)

func TestTicksDueDuringALongRunMergeIntoTheNewest(t *testing.T) {
	for _, replicas := range []int{1, 3} {
		inFleet(t, func(_ *testing.T, f *fleet) {
			for range replicas {
				f.start(everyMinute, 200*time.Second)
			}
			f.until(10 * time.Minute)
			f.expect(minutes(1, 4, 7), minutes(1, 4))
		})
	}
}

func TestFailedJobIsReportedAndStopsNothing(t *testing.T) {
	for cause, fail := range map[string]func() error{
		"out of paper":     func() error { return errors.New("out of paper") },
		"panicked: boom":   func() error { panic("boom") },
		"runtime.Goexit":   func() error { runtime.Goexit(); return nil },
		"lease lost":       func() error { return locker.ErrLost },
		"locker is closed": func() error { return locker.ErrClosed },
	} {
		inFleet(t, func(t *testing.T, f *fleet) {
			for range 2 {
				require.NoError(t, f.start(everyMinute, 0).Add("failing", everyMinute, func(context.Context, time.Time) error { return fail() }))
			}
			f.until(150 * time.Second)
			f.expectOnce(minutes(1, 2))
			require.Len(t, f.failedTicks(), 2, cause)
			assert.ErrorContains(t, f.failedTicks()[1].Err, cause)
			assert.Contains(t, f.logged(), cause)
		})
	}
}

func TestAnotherReplicaRunsTheTickOfARunnerThatGoes(t *testing.T) {
	for name, lose := range map[string]func(*replica){
		"stopped": func(r *replica) { r.stop() },
		"cut off": func(r *replica) { r.link.cut.Store(true) },
		"removed": func(r *replica) { r.Remove("job") },
	} {
		t.Run(name, func(t *testing.T) {
			inFleet(t, func(_ *testing.T, f *fleet) {
				runner := f.start(everyMinute, 20*time.Second)
				f.start(everyMinute, 20*time.Second).skew.Store(int64(-time.Second))
				f.until(65 * time.Second)
				lose(runner)
				f.until(115 * time.Second)
				f.expect(minutes(1, 1), minutes(1))
			})
		})
	}
}

func TestDeadlineOfRunIsAShutdownAndNotAFailure(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		f.start(everyMinute, 20*time.Second).skew.Store(int64(-time.Second))
		runner := f.replica()
		require.NoError(t, runner.Add("job", everyMinute, f.job(20*time.Second)))
		ctx, cancel := context.WithTimeout(t.Context(), 65*time.Second)
		defer cancel()
		require.NoError(t, runner.Run(ctx))
		f.until(115 * time.Second)
		f.expect(minutes(1, 1), minutes(1))
		assert.Empty(t, f.logged())
	})
}

func TestJobThatSucceedsWhileItsReplicaStopsIsNotRepeated(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		f.start(everyMinute, 0).skew.Store(int64(-time.Second))
		runner := f.replica()
		require.NoError(t, runner.Add("job", everyMinute, func(ctx context.Context, tick time.Time) error {
			return f.job(10*time.Second)(context.WithoutCancel(ctx), tick)
		}))
		runner.start()
		f.until(65 * time.Second)
		runner.stop()
		f.expectOnce(minutes(1))
		f.until(115 * time.Second)
		f.expectOnce(minutes(1))
	})
}

func TestLoneReplicaRunsATickAgainAfterLosingItsLease(t *testing.T) {
	inFleet(t, func(_ *testing.T, f *fleet) {
		r := f.start("*/5 * * * *", 30*time.Second)
		f.until(5*time.Minute + time.Second)
		r.link.cut.Store(true)
		f.until(6 * time.Minute)
		r.link.cut.Store(false)
		f.until(7 * time.Minute)
		f.expect(minutes(5, 5), minutes(5))
	})
}

func TestTickInAnOutageRunsWhenTheStoreIsBack(t *testing.T) {
	for _, opts := range [][]locker.LockOption{nil, {locker.SkipIfBusy()}, {locker.WaitAtMost(time.Second)}} {
		inFleet(t, func(_ *testing.T, f *fleet) {
			r := f.start("*/5 * * * *", 0, schedule.Locking(opts...))
			r.link.cut.Store(true)
			f.until(7 * time.Minute)
			f.expectOnce(nil)
			r.link.cut.Store(false)
			f.until(7*time.Minute + 2*time.Second)
			f.expectOnce(minutes(5))
		})
	}
}

func TestJobEndedByHoldAtMostHasRunItsTick(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		for range 2 {
			f.start(everyMinute, time.Hour, schedule.Locking(locker.HoldAtMost(5*time.Second)))
		}
		f.until(150 * time.Second)
		f.expect(minutes(1, 2), nil)
		assert.Contains(t, f.logged(), "HoldAtMost")
	})
}
