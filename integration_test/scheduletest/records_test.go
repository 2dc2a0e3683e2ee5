package scheduletest

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/internal/jobrecord"
	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/schedule"
)

func TestRecordsAndMarksOfDroppedJobsAreSwept(t *testing.T) {
	onEachStore(t, func(t *testing.T, url string) {
		locks, name := openLocker(t, url), freshName()
		longAgo, lately := time.Now().Add(-locker.RecordLife-time.Hour), time.Now().Add(-time.Hour).Truncate(time.Second)
		for key, job := range map[string]struct{ mark, keepUntil time.Time }{
			"dropped": {longAgo, lately}, "run by the first release": {lately, lately}, "yearly": {longAgo, time.Now().Add(time.Hour)},
		} {
			_, err := locks.Once(t.Context(), name+key, job.mark, func(context.Context) error { return nil })
			require.NoError(t, err)
			_, _, err = locks.JobRecords().Save(t.Context(), name+key, jobrecord.Record{KeepUntil: job.keepUntil})
			require.NoError(t, err)
		}
		kept := func(key string) (hasRecordAndMark [2]bool) {
			record, recordErr := locks.JobRecords().Load(t.Context(), name+key)
			mark, markErr := locks.LastTick(t.Context(), name+key)
			assert.NoError(t, recordErr)
			assert.NoError(t, markErr)
			return [2]bool{record.Version > 0, !mark.IsZero()}
		}
		openLocker(t, url) // which sweeps at once
		require.Eventually(t, func() bool {
			return kept("dropped") == [2]bool{false, false} && kept("run by the first release") == [2]bool{false, true}
		}, 3*time.Minute, 200*time.Millisecond)
		assert.Equal(t, [2]bool{true, true}, kept("yearly"))
	})
}

// BenchmarkManyRecords times a start and the slowest lock of its first 70 s, which have a sweep in them, and
// then the list of jobs, beside 200,000 records. Run it with -benchtime=1x.
func BenchmarkManyRecords(b *testing.B) {
	const writers, each = 500, 400
	for _, store := range stores {
		b.Run(store, func(b *testing.B) {
			b.ReportMetric(float64(timeStart(b, storeURLs[store]).Microseconds())/1000, "empty-start-ms")
			locks, name := openLocker(b, storeURLs[store]), freshName()
			var writing sync.WaitGroup
			for writer := range writers {
				writing.Go(func() {
					for i := range each {
						_, _, err := locks.JobRecords().Save(b.Context(), fmt.Sprint(name, writer*each+i), jobrecord.Record{Spec: "@daily", KeepUntil: time.Now().Add(time.Hour)})
						assert.NoError(b, err)
					}
				})
			}
			writing.Wait()
			b.ReportMetric(float64(timeStart(b, storeURLs[store]).Microseconds())/1000, "start-ms")

			var slowest time.Duration
			for end := time.Now().Add(70 * time.Second); time.Now().Before(end); time.Sleep(10 * time.Millisecond) {
				began := time.Now()
				require.NoError(b, locks.Do(b.Context(), name, func(context.Context) error { return nil }))
				slowest = max(slowest, time.Since(began))
			}
			b.ReportMetric(float64(slowest.Microseconds())/1000, "slowest-lock-ms")

			began := time.Now()
			jobs, err := locks.Jobs(b.Context(), name)
			require.NoError(b, err)
			require.Len(b, jobs, writers*each)
			b.ReportMetric(time.Since(began).Seconds(), "jobs-s")
			b.ReportMetric(0, "ns/op")
		})
	}
}

// timeStart returns the time from opening a Locker to the first run of a job that is always due.
func timeStart(b *testing.B, url string) time.Duration {
	began := time.Now()
	ctx, stop := context.WithCancel(b.Context())
	defer stop()
	s := schedule.New(openLocker(b, url))
	require.NoError(b, s.Add(freshName(), "@every 1ms", func(context.Context, time.Time) error {
		stop()
		return nil
	}))
	require.NoError(b, s.Run(ctx))
	return time.Since(began)
}
