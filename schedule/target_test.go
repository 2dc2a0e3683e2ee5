package schedule_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/internal/jobrecord"
	"github.com/joblock/joblock/internal/ticks"
	"github.com/joblock/joblock/schedule"
)

// into makes a job stand for an asynq entry that enqueues into a database.
func into(address string, created int64) schedule.JobOption {
	return func(j *ticks.Job) {
		j.Target = func(context.Context) (jobrecord.Target, error) {
			return jobrecord.Target{Name: address, Created: created}, nil
		}
	}
}

func (f *fleet) jobCount() int {
	jobs, err := f.replica().locks.Jobs(f.t.Context(), "")
	require.NoError(f.t, err)
	return len(jobs)
}

func TestJobBesideAnUnattendedOneOfItsKeySaysSo(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		f.start("@hourly", 0, into("before", 1)).stop()
		f.until(61 * time.Minute)
		f.start("@hourly", 0, into("after", 2))
		assert.Contains(t, f.logged(), "whose tick nobody has run")
	})
}

func TestJobOutlivesADatabaseThatIsEmptiedInEachDeploy(t *testing.T) {
	for _, jobs := range []int{1, 2} {
		inFleet(t, func(t *testing.T, f *fleet) {
			if jobs == 2 { // another has the key
				f.start("@yearly", 0, into("other", 1))
			}
			for hour := range int64(4) {
				f.until(time.Duration(hour)*time.Hour + time.Minute)
				f.start("@hourly", 0, into("redis", 1+hour)).stop()
			}
			f.expectOnce(minutes(60, 120, 180))
			assert.Equal(t, jobs, f.jobCount())
		})
	}
}

func TestDatabasesThatShareAnAddressEachGetEveryTick(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		older := f.start("@hourly", 0, into("redis", 1))
		f.until(61 * time.Minute)
		newer := f.start("@hourly", 0, into("redis", 2))
		f.until(121 * time.Minute)
		older.stop()
		newer.stop()
		f.until(181 * time.Minute)
		f.start("@hourly", 0, into("redis", 2))
		f.start("@hourly", 0, into("redis", 1))
		f.until(241 * time.Minute)
		f.expectOnce(minutes(60, 120, 120, 180, 180, 240, 240))
		assert.Equal(t, 2, f.jobCount())
		assert.Empty(t, f.logged())
	})
}

func TestMoveToAPrivateKeyAfterACutRepeatsNoTick(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		f.start("@hourly", 0, into("redis", 1))
		cut := f.start("@hourly", 0, into("redis", 1))
		cut.link.cut.Store(true)
		f.until(121 * time.Minute)
		f.start("@hourly", 0, into("redis", 2))
		cut.link.cut.Store(false)
		f.until(122 * time.Minute)
		f.expectOnce(minutes(60, 120))
		assert.NotContains(t, f.logged(), "missed ticks")
	})
}

func TestDatabaseWhoseRecordWasTakenOverLosesNoTick(t *testing.T) {
	inFleet(t, func(_ *testing.T, f *fleet) {
		f.start("@hourly", 0, into("redis", 1)).stop()
		f.until(30 * time.Minute)
		f.start("@hourly", 0, into("redis", 2))
		f.until(61 * time.Minute)
		f.start("@hourly", 0, into("redis", 1))
		f.until(62 * time.Minute)
		f.expectOnce(minutes(60, 60))
	})
}
