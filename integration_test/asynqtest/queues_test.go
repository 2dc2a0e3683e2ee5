package asynqtest

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPausedQueueGivesOutNoWaitingTaskAndKeepsNoKey(t *testing.T) {
	onEachRedis(t, func(t *testing.T, f *fleet) {
		release := f.holdHot()
		ids := f.enqueue(5, "hot", 0)
		f.start(lockServer, f.config(), f.singleton())
		f.awaitWaiting(5)
		require.NoError(t, f.inspector.PauseQueue(f.queue))
		release()
		f.holdHot()()
		time.Sleep(time.Second)
		assert.Zero(t, f.started())

		require.NoError(t, f.inspector.UnpauseQueue(f.queue))
		f.awaitEmptyQueue()
		assert.Equal(t, ids, f.ran())
		f.assertClean()
	})
}

// withLowQueue returns settings that also serve a queue of strictly lower priority.
func (f *fleet) withLowQueue() (asynq.Config, asynq.Option) {
	cfg, low := f.config(), f.queue+"-low"
	cfg.Queues, cfg.StrictPriority = map[string]int{f.queue: 2, low: 1}, true
	return cfg, asynq.Queue(low)
}

func TestStrictPriorityOrdersTheBacklogsOfOneKey(t *testing.T) {
	onEachRedis(t, func(t *testing.T, f *fleet) {
		cfg, lowQueue := f.withLowQueue()
		release := f.holdHot()
		f.start(lockServer, cfg, f.singleton())
		low := f.enqueue(20, "hot", time.Millisecond, lowQueue)
		f.await("the low tasks had stepped aside", func() bool { return f.stepAsides.Load() == 20 })
		high := f.enqueue(20, "hot", time.Millisecond)
		f.awaitWaiting(20)
		release()
		f.awaitFinished("hot", 40)
		assert.Equal(t, slices.Concat(high, low), f.ran())
	})
}

func TestSlowRedisCostsNoTurn(t *testing.T) {
	t.Parallel()
	f := newFleet(t, onRedis())
	var isSlow atomic.Bool
	slowKind := hooked(func(ctx context.Context, cmd redis.Cmder, send redis.ProcessHook) error {
		if isSlow.Load() {
			time.Sleep(120 * time.Millisecond)
		}
		return send(ctx, cmd)
	})
	cfg, lowQueue := f.withLowQueue()
	release := f.holdHot()
	f.start(slowKind, cfg, f.singleton())
	low := f.enqueue(4, "hot", time.Millisecond, lowQueue)
	f.await("the low tasks had stepped aside", func() bool { return f.stepAsides.Load() == 4 })
	high := f.enqueue(4, "hot", time.Millisecond)
	f.awaitWaiting(4)

	isSlow.Store(true)
	release()
	f.awaitFinished("hot", 8)
	assert.Equal(t, slices.Concat(high, low), f.ran())
	assert.EqualValues(t, 8, f.stepAsides.Load())
}

func TestWaitingTasksStarveNoLowerQueueHoweverFullTheArchive(t *testing.T) {
	onEachRedis(t, func(t *testing.T, f *fleet) {
		const dead = 5001
		inParallel(t, dead, func(int) error {
			_, err := f.client.Enqueue(asynq.NewTask("dead", nil), asynq.Queue(f.queue))
			return err
		})
		_, err := f.inspector.ArchiveAllPendingTasks(f.queue)
		require.NoError(t, err)

		cfg, lowQueue := f.withLowQueue()
		release := f.holdHot()
		f.enqueue(50, "hot", 0, asynq.MaxRetry(0))
		f.enqueue(20, "other", 0, lowQueue)
		f.start(lockServer, cfg, f.singleton())
		f.awaitFinished("other", 20)
		release()
		f.awaitFinished("hot", 50)
		f.assertClean()
		assert.Zero(t, f.stats().FailedTotal)
		assert.Equal(t, dead, f.stats().Archived)
	})
}
