package scheduletest

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/middleware/asynqlock"
)

// The replicas have different local zones, and each is stopped just before a
// tick or just after one.
func TestThreeSchedulersEnqueueEachTickOnceWhileRestartedInTurn(t *testing.T) {
	onEachStore(t, func(t *testing.T, url string) {
		name, handled := freshName(), make(chan time.Time, 1000)
		srv := asynq.NewServerFromRedisClient(queues.Admin, asynq.Config{
			Concurrency: 1, Queues: map[string]int{name: 1}, TaskCheckInterval: 50 * time.Millisecond, LogLevel: asynq.WarnLevel,
		})
		require.NoError(t, srv.Start(asynq.HandlerFunc(func(ctx context.Context, _ *asynq.Task) error {
			tick, _ := asynqlock.Tick(ctx)
			handled <- tick
			return nil
		})))
		defer srv.Shutdown()

		var replicas []*servers.Process
		for _, zone := range []string{"UTC", "Asia/Kathmandu", "America/New_York"} {
			replicas = append(replicas, startReplica(t, replicaConfig{Store: url, Name: name, Spec: "@every 1s", Zone: zone, TTL: locker.DefaultTTL, Enqueue: true}))
		}
		first := time.Now().Truncate(time.Second).Add(time.Second)
		for i, ms := range []int{-5, 0, 1, 3, 8, 20} {
			time.Sleep(time.Until(time.Now().Truncate(time.Second).Add(time.Second + time.Duration(ms)*time.Millisecond)))
			stopCleanly(t, replicas[i%3])
			replicas[i%3].Start()
		}
		last := time.Now().Truncate(time.Second).Add(time.Second)

		var got, want []time.Time
		for len(got) == 0 || !got[len(got)-1].After(last) {
			select {
			case tick := <-handled:
				got = append(got, tick)
			case <-time.After(time.Minute):
				require.FailNow(t, "no more tasks", "after %v", got)
			}
		}
		for tick := first; !tick.After(last); tick = tick.Add(time.Second) {
			want = append(want, tick.UTC())
		}
		assert.Equal(t, want, slices.DeleteFunc(got, func(tick time.Time) bool { return tick.Before(first) || tick.After(last) }))

		ids := queues.Admin.LRange(t.Context(), name+":enqueued", 0, -1).Val()
		assert.GreaterOrEqual(t, len(ids), len(want))
		assert.Equal(t, slices.Compact(slices.Sorted(slices.Values(ids))), ids)
	})
}
