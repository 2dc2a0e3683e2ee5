package scheduletest

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/schedule"
)

func TestAnotherReplicaRunsTheTickOfARunnerThatGoes(t *testing.T) {
	for name, end := range map[string]func(*servers.Process){"killed": (*servers.Process).Kill, "shut down": (*servers.Process).Stop} {
		t.Run(name, func(t *testing.T) {
			onEachStore(t, func(t *testing.T, url string) {
				o := replicaConfig{Store: url, Name: freshName(), Spec: "@every 1s", TTL: 4 * time.Second, Work: time.Hour}
				runner := startReplica(t, o)
				interrupted := awaitNotes(t, o.Name, "start", 1)[0]

				// The successor starts mid-job, as in a rolling deploy. Its one
				// tick in ages is the one that the runner is in.
				o.Spec, o.Work = "@every "+interrupted.Tick.Sub(time.Unix(0, 0)).String(), 0
				successor := startReplica(t, o)
				locks := openLocker(t, url)
				require.Eventually(t, func() bool {
					leases, err := locks.List(t.Context(), o.Name)
					return err == nil && len(leases) == 1 && leases[0].Waiting == 1
				}, time.Minute, 20*time.Millisecond)
				end(runner)

				assert.Equal(t, []note{{"done", successor.PID(), interrupted.Tick}}, awaitNotes(t, o.Name, "done", 1))
			})
		})
	}
}

func TestJobThatOutlastsItsPeriodNeitherOverlapsNorFallsBehind(t *testing.T) {
	onEachStore(t, func(t *testing.T, url string) {
		const period, work = 100 * time.Millisecond, 500 * time.Millisecond
		type run struct{ tick, start, end time.Time }
		name, runs := freshName(), make(chan run, 100)
		ctx, stop := context.WithTimeout(t.Context(), time.Minute)
		var replicas sync.WaitGroup
		defer replicas.Wait()
		defer stop()
		for _, locks := range []*locker.Locker{openLocker(t, url), openLocker(t, url), openLocker(t, url)} {
			s := schedule.New(locks)
			require.NoError(t, s.Add(name, "@every "+period.String(), func(_ context.Context, tick time.Time) error {
				start := time.Now()
				time.Sleep(work)
				runs <- run{tick, start, time.Now()}
				return nil
			}))
			replicas.Go(func() { assert.NoError(t, s.Run(ctx)) })
		}

		var seen []run
		for len(seen) < 7 {
			select {
			case r := <-runs:
				seen = append(seen, r)
			case <-ctx.Done():
				require.FailNow(t, "too few runs", "%v", seen)
			}
		}
		for i, r := range seen[1:] {
			assert.True(t, r.start.After(seen[i].end), "run %d overlaps the one before", i+1)
			assert.True(t, r.tick.After(seen[i].tick), "run %d repeats a tick", i+1)
		}
		// Each replica waits with one tick at most; a backlog would be at its seventh.
		assert.True(t, seen[6].tick.After(seen[2].start), "%v", seen)
	})
}

// Each replica calls Once as a schedule on a skewed clock would.
func TestSkewedClocksRunEachTickOnceAndAWildOneIsRefused(t *testing.T) {
	onEachStore(t, func(t *testing.T, url string) {
		name := freshName()
		var ran []time.Time
		var mu sync.Mutex
		once := func(locks *locker.Locker, tick time.Time) error {
			_, err := locks.Once(t.Context(), name, tick, func(context.Context) error {
				time.Sleep(time.Millisecond)
				mu.Lock()
				defer mu.Unlock()
				ran = append(ran, tick)
				return nil
			})
			return err
		}
		require.ErrorIs(t, once(openLocker(t, url), time.Now().AddDate(1, 0, 0)), locker.ErrTickAhead)

		first := time.Now().Truncate(time.Second)
		ticks := []time.Time{first, first.Add(time.Second), first.Add(2 * time.Second)}
		var replicas sync.WaitGroup
		for _, behind := range []time.Duration{0, 0, time.Millisecond, time.Second, 2 * time.Second} {
			locks := openLocker(t, url)
			replicas.Go(func() {
				for _, tick := range ticks {
					time.Sleep(time.Until(tick.Add(behind)))
					assert.NoError(t, once(locks, tick))
				}
			})
		}
		replicas.Wait()
		assert.Equal(t, ticks, ran)
	})
}
