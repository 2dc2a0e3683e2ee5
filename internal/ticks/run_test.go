package ticks

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/internal/timetable"
	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/locker/memlock"
)

func TestOldSpecsTickThatWasNotRunIsReportedThoughItsReplicaStops(t *testing.T) {
	for _, edits := range [][]string{{"30 * * * *"}, {"20 * * * *", "30 * * * *"}, {"30 * * * *", "0 * * * *"}} {
		synctest.Test(t, func(t *testing.T) {
			locks, err := locker.Open(t.Context(), memlock.New())
			require.NoError(t, err)
			defer func() { assert.NoError(t, locks.Close()) }()
			plan := func(j *Job) Plan {
				plan, err := j.Plan(t.Context(), time.Now())
				require.NoError(t, err)
				return plan
			}
			start := func(spec string) *Job {
				times, err := timetable.Parse(spec, time.UTC)
				require.NoError(t, err)
				j := &Job{Locks: locks, Key: "job", Times: times, Added: time.Now(), CatchUp: time.Hour}
				plan(j)
				return j
			}

			var edited *Job
			old := start("0 * * * *")
			time.Sleep(time.Hour)
			_, err = old.Run(t.Context(), plan(old), func(context.Context, time.Time) error {
				for _, spec := range edits {
					time.Sleep(time.Second)
					edited = start(spec)
				}
				return locker.ErrNotRun
			})
			require.ErrorIs(t, err, locker.ErrNotRun)
			time.Sleep(time.Hour)
			_, err = edited.Run(t.Context(), plan(edited), func(context.Context, time.Time) error { return nil })
			require.NoError(t, err)

			jobs, err := locks.Jobs(t.Context(), "")
			require.NoError(t, err)
			assert.EqualValues(t, 1, jobs[0].Missed, edits)
		})
	}
}
