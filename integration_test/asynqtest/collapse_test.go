package asynqtest

import (
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/middleware/asynqlock"
)

func TestCollapseRunsOnceMoreAfterABurst(t *testing.T) {
	onEachRedis(t, func(t *testing.T, f *fleet) {
		release := f.holdHot()
		for range 2 {
			f.start(lockServer, f.config(), asynqlock.Collapse(f.open(), asynqlock.Key("hot")))
		}
		f.enqueue(100, "rebuild", time.Second)
		f.enqueue(100, "count", 0)
		f.await("two tasks were left", func() bool { s := f.stats(); return s.Size == 2 && s.Scheduled == 2 })
		release()

		// A run that has begun may have missed what these tasks announce.
		f.await("the rebuild had begun", func() bool { return f.read(func() int { return f.inside["rebuild"] + f.finished["rebuild"] }) > 0 })
		f.enqueue(1, "rebuild", 0)
		f.awaitEmptyQueue()
		assert.Equal(t, map[string]int{"rebuild": 2, "count": 1}, f.finished)
		assert.Equal(t, 201, f.stats().ProcessedTotal)
		assert.Zero(t, f.stats().FailedTotal)
		f.awaitNothingLeft()
	})
}

func TestCollapseDoesNotCountOnADeletedTask(t *testing.T) {
	onEachRedis(t, func(t *testing.T, f *fleet) {
		release := f.holdHot()
		f.start(lockServer, f.config(), asynqlock.Collapse(f.open(), asynqlock.Key("hot")))
		f.enqueue(1, "count", 0)
		deleted := f.enqueue(1, "rebuild", 0)
		f.awaitWaiting(2)
		require.NoError(t, f.inspector.DeleteTask(f.queue, deleted[0]))
		f.enqueue(1, "rebuild", 0)
		f.awaitWaiting(2)
		release()
		f.awaitFinished("rebuild", 1)
	})
}

func TestCollapseRunsEveryTaskOnAStockServer(t *testing.T) {
	t.Parallel()
	f := newFleet(t, onRedis())
	f.enqueue(20, "hot", 10*time.Millisecond)
	f.start(stockServer, f.config(), asynqlock.Collapse(f.open(), asynqlock.Key("hot")))
	f.awaitEmptyQueue()
	f.assertClean()
}

func TestCollapseDoesNotCountOnATaskThatMayGiveUp(t *testing.T) {
	onEachRedis(t, func(_ *testing.T, f *fleet) {
		release := f.holdHot()
		f.start(lockServer, f.config(), asynqlock.Collapse(f.open(), asynqlock.Key("hot")))
		f.enqueue(1, "rebuild", 0, asynq.Deadline(time.Now().Add(3*time.Second)), asynq.MaxRetry(0))
		f.await("the first had arrived", func() bool { s := f.stats(); return s.Scheduled+s.Archived == 1 })
		f.enqueue(1, "rebuild", 0)
		f.await("the first had given up", func() bool { return f.stats().Archived == 1 })
		release()
		f.awaitFinished("rebuild", 1)
	})
}
