package scheduletest

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/middleware/asynqlock"
)

// BenchmarkTickToEnqueue has 10,000 entries of one process fall due together,
// and reports how long after the tick their tasks were in Redis. Run it with
// -benchtime=1x.
func BenchmarkTickToEnqueue(b *testing.B) {
	for _, store := range stores {
		b.Run(store, func(b *testing.B) {
			var lags []time.Duration
			for b.Loop() {
				lags = append(lags, lagsOfOneTick(b, storeURLs[store], 10_000)...)
			}
			slices.Sort(lags)
			for unit, share := range map[string]float64{"p50-ms": 0.5, "p99-ms": 0.99, "max-ms": 1} {
				b.ReportMetric(lags[int(share*float64(len(lags)-1))].Seconds()*1000, unit)
			}
			b.ReportMetric(0, "ns/op") // mostly the wait for the tick
		})
	}
}

func lagsOfOneTick(b *testing.B, url string, entries int) []time.Duration {
	// An interval as long as the time since the epoch ticks once, when that is up.
	tick := time.Now().Truncate(time.Second).Add(4 * time.Second)
	spec := "@every " + tick.Sub(time.Unix(0, 0)).String()
	type result struct {
		lag time.Duration
		err error
	}
	name, results := freshName(), make(chan result, entries)
	s := asynqlock.NewScheduler(openLocker(b, url), asynq.RedisClientOpt{Addr: queues.Addr}, &asynq.SchedulerOpts{
		LogLevel:        asynq.WarnLevel,
		PostEnqueueFunc: func(_ *asynq.TaskInfo, err error) { results <- result{time.Since(tick), err} },
	})
	for i := range entries {
		_, err := s.Register(spec, asynq.NewTask(name, fmt.Append(nil, i)), asynq.Queue(name))
		require.NoError(b, err)
	}
	require.NoError(b, s.Start())
	defer s.Shutdown()
	require.Positive(b, time.Until(tick), "the tick fell during the set-up")

	lags := make([]time.Duration, 0, entries)
	for deadline := time.After(2 * time.Minute); len(lags) < entries; {
		select {
		case r := <-results:
			require.NoError(b, r.err)
			lags = append(lags, r.lag)
		case <-deadline:
			require.FailNow(b, "too few tasks", "%d of %d", len(lags), entries)
		}
	}
	require.EqualValues(b, entries, queues.Admin.LLen(b.Context(), "asynq:{"+name+"}:pending").Val())
	return lags
}
