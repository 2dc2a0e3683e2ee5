package scheduletest

import (
	"context"
	"fmt"
	"runtime/metrics"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/schedule"
)

// BenchmarkManyJobs has 100,000 jobs of one process fall due together. Run it with -benchtime=1x,
// and for one store at a time, since the memory is the most that the process has had.
func BenchmarkManyJobs(b *testing.B) {
	const jobs = 100_000
	for _, store := range stores {
		b.Run(store, func(b *testing.B) {
			tick := time.Now().Truncate(time.Second).Add(45 * time.Second)
			spec := "@every " + tick.Sub(time.Unix(0, 0)).String() // it ticks once
			s, name := schedule.New(openLocker(b, storeURLs[store])), freshName()
			var total atomic.Int64
			runs := make([]atomic.Int32, jobs)
			for i := range jobs {
				require.NoError(b, s.Add(fmt.Sprint(name, i), spec, func(context.Context, time.Time) error {
					runs[i].Add(1)
					total.Add(1)
					return nil
				}))
			}
			ctx, stop := context.WithCancel(b.Context())
			var running sync.WaitGroup
			running.Go(func() { _ = s.Run(ctx) }) // the count of runs shows a failure
			for ; total.Load() < jobs; time.Sleep(20 * time.Millisecond) {
				require.Less(b, time.Since(tick), 10*time.Minute)
			}
			b.ReportMetric(time.Since(tick).Seconds(), "all-run-s")
			time.Sleep(2 * time.Second)
			stop()
			running.Wait()
			for i := range runs {
				require.EqualValues(b, 1, runs[i].Load())
			}
			mapped := []metrics.Sample{{Name: "/memory/classes/total:bytes"}}
			metrics.Read(mapped)
			b.ReportMetric(float64(mapped[0].Value.Uint64())/1e6, "MB")
			b.ReportMetric(0, "ns/op")
		})
	}
}
