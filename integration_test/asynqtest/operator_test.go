package asynqtest

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOperatorMayDeleteArchiveAndRunWaitingTasks(t *testing.T) {
	onEachRedis(t, func(t *testing.T, f *fleet) {
		release := f.holdHot()
		ids := f.enqueue(6, "hot", 0, asynq.MaxRetry(0))
		f.start(lockServer, f.config(), f.singleton())
		f.awaitWaiting(6)
		require.NoError(t, errors.Join(f.inspector.DeleteTask(f.queue, ids[0]), f.inspector.ArchiveTask(f.queue, ids[2])))
		_, err := f.inspector.RunAllScheduledTasks(f.queue)
		require.NoError(t, err)
		f.awaitWaiting(4)

		release()
		f.awaitFinished("hot", 4)
		f.awaitNothingLeft()
		assert.Equal(t, []string{ids[1], ids[3], ids[4], ids[5]}, f.ran())
		assert.Equal(t, asynq.TaskStateArchived, f.task(ids[2]).State)
	})
}

func TestDeletedBacklogLeavesNoWaiterAndNoTrace(t *testing.T) {
	onEachRedis(t, func(t *testing.T, f *fleet) {
		f.holdHot()
		f.enqueue(1500, "hot", 0) // more than one script drops
		f.enqueueInOrder(5, "hot", 0)
		f.start(lockServer, f.config(), f.singleton())
		f.awaitWaiting(1505)
		_, err := f.inspector.DeleteAllScheduledTasks(f.queue)
		require.NoError(t, err)
		f.awaitNothingLeft()
		locks := f.open()
		f.await("the server had left the line", func() bool { return f.processesInLine(locks) == 0 })
	})
}

func TestHeadThatIsRunByHandDoesNotWaitBehindTheQueue(t *testing.T) {
	onEachRedis(t, func(t *testing.T, f *fleet) {
		release, cfg := f.holdHot(), f.config()
		cfg.Concurrency = 1
		ids := f.enqueue(3, "hot", 0)
		f.start(lockServer, cfg, f.singleton())
		f.awaitWaiting(3)
		f.enqueue(500, "other", 50*time.Millisecond)
		require.NoError(t, f.inspector.RunTask(f.queue, ids[0]))
		release()
		f.awaitFinished("hot", 3)
		assert.Equal(t, ids, f.ranAmong(ids))
		assert.Positive(t, f.stats().Pending)
	})
}

func TestFleetThatGoesBackToStockAsynqLosesNothing(t *testing.T) {
	onEachRedis(t, func(t *testing.T, f *fleet) {
		release := f.holdHot()
		ids := f.enqueue(10, "hot", 0, asynq.MaxRetry(0))
		worker := f.start(lockServer, f.config(), f.singleton())
		f.awaitWaiting(10)
		worker.Shutdown()
		release()

		f.start(stockServer, f.config(), f.singleton())
		f.await("the head had run", func() bool { return slices.Contains(f.ran(), ids[0]) })
		assert.Less(t, time.Until(f.task(ids[9]).NextProcessAt), 11*time.Minute)
		_, err := f.inspector.RunAllScheduledTasks(f.queue)
		require.NoError(t, err)
		f.awaitEmptyQueue()
		f.assertClean()
	})
}
