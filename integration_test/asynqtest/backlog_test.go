package asynqtest

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/middleware/asynqlock"
)

func TestWaitingTasksAreScheduledAndNoFailure(t *testing.T) {
	onEachStore(t, func(t *testing.T, f *fleet) {
		release := f.holdHot()
		ids := f.enqueue(100, "hot", 0, asynq.MaxRetry(0))
		before := f.task(ids[50])
		f.start(lockServer, f.config(), f.singleton())
		f.awaitWaiting(100)
		assert.Zero(t, f.stats().Active, "a waiting task has a slot")
		during := f.task(ids[50])
		before.State, before.NextProcessAt = asynq.TaskStateScheduled, during.NextProcessAt
		assert.Equal(t, before, during)

		cleared, err := f.inspector.DeleteAllArchivedTasks(f.queue)
		require.NoError(t, err)
		assert.Zero(t, cleared)
		release()
		f.awaitEmptyQueue()
		f.assertClean()
		assert.Equal(t, ids, f.ran())
		assert.Zero(t, f.stats().FailedTotal)
		assert.Equal(t, 100, f.stats().ProcessedTotal)
		assert.Empty(t, f.logged())
		f.awaitNothingLeft()
	})
}

func TestTasksStepAsideOnceHoweverLongTheyWait(t *testing.T) {
	onEachRedis(t, func(t *testing.T, f *fleet) {
		f.holdHot()
		ids := f.enqueue(10, "hot", 0)
		f.start(lockServer, f.config(), f.singleton())
		f.awaitWaiting(10)
		arrivals := f.arrivals.Load()
		time.Sleep(17 * time.Second) // the head has fallen due, and asynq has looked for due tasks
		assert.Equal(t, arrivals, f.arrivals.Load())
		assert.Less(t, time.Until(f.task(ids[0]).NextProcessAt), 11*time.Second)
		assert.Greater(t, time.Until(f.task(ids[9]).NextProcessAt), 5*time.Minute)
	})
}

func TestRestartLeavesABacklogOutOfTheQueue(t *testing.T) {
	onEachRedis(t, func(t *testing.T, f *fleet) {
		hot := f.enqueue(3000, "hot", 100*time.Millisecond)
		worker := f.start(lockServer, f.config(), f.singleton())
		f.await("the queue was empty", func() bool { return f.stats().Pending == 0 })
		worker.Shutdown()
		assert.Zero(t, f.stats().Pending)

		cfg := f.config()
		cfg.Concurrency = 1
		before := f.started()
		f.enqueue(5, "other", 0)
		f.start(lockServer, cfg, f.singleton())
		f.awaitFinished("other", 5)
		f.awaitFinished("hot", before+8)
		sinceRestart := f.ran()[before:]
		assert.LessOrEqual(t, slices.Index(sinceRestart, f.enqueued[3004]), 10, "other tasks take turns with the backlog")
		// The first ten reached their slots together, and any of them may have been first to the key.
		ran := f.ranAmong(hot)
		waited := slices.DeleteFunc(slices.Clone(hot), func(id string) bool { return id == ran[0] })
		assert.Equal(t, waited[:len(ran)-1], ran[1:])
	})
}

func TestNewTasksDoNotOvertakeWaitingOnes(t *testing.T) {
	onEachRedis(t, func(t *testing.T, f *fleet) {
		release := f.holdHot()
		f.start(lockServer, f.config(), f.singleton())
		f.start(lockServer, f.config(), f.singleton())
		f.enqueue(60, "hot", 50*time.Millisecond)
		f.awaitWaiting(60)
		release()
		for range 80 {
			time.Sleep(52 * time.Millisecond)
			f.enqueue(1, "hot", 50*time.Millisecond)
		}
		f.awaitEmptyQueue()
		f.assertClean()
		assert.Equal(t, f.enqueued, f.ran())
	})
}

// takeTurns has two processes pass the key between them, until the test ends.
func (f *fleet) takeTurns(key string, each time.Duration) {
	var holders sync.WaitGroup
	var turns atomic.Int64
	for range 2 {
		locks := f.open()
		holders.Go(func() {
			for f.tb.Context().Err() == nil {
				_ = locks.Do(f.tb.Context(), key, func(ctx context.Context) error {
					turns.Add(1)
					select {
					case <-time.After(each):
					case <-ctx.Done():
					}
					return nil
				})
			}
		})
	}
	f.tb.Cleanup(holders.Wait)
	f.await("the key was held", func() bool { return turns.Load() > 0 })
}

func TestTaskKeepsItsTurnAgainstOtherHolders(t *testing.T) {
	for _, slots := range []int{1, 10} {
		t.Run(strconv.Itoa(slots)+" slots", func(t *testing.T) {
			onEachStore(t, func(t *testing.T, f *fleet) {
				f.takeTurns("hot", 2*time.Second)
				f.enqueue(1, "hot", 0, asynq.Timeout(15*time.Second), asynq.MaxRetry(0))
				cfg := f.config()
				cfg.Concurrency = slots
				f.start(lockServer, cfg, f.singleton())
				f.awaitEmptyQueue()
				f.assertClean()
				assert.EqualValues(t, 1, f.stepAsides.Load())
			})
		})
	}
}

func TestTaskRunsInTheEndOnAServerThatIsAlwaysFull(t *testing.T) {
	onEachRedis(t, func(t *testing.T, f *fleet) {
		f.takeTurns("hot", 200*time.Millisecond)
		f.enqueue(1, "hot", 0)
		f.enqueue(100, "other", 1500*time.Millisecond)
		cfg := f.config()
		cfg.Concurrency = 1
		f.start(lockServer, cfg, f.singleton())
		f.awaitFinished("hot", 1)
		assert.Less(t, f.started(), 20)
	})
}

func TestFullServerLeavesTheKeyToAnother(t *testing.T) {
	onEachRedis(t, func(_ *testing.T, f *fleet) {
		release := f.holdHot()
		hung, letGo := make(chan struct{}, 1), make(chan struct{})
		defer close(letGo)
		cfg := f.config()
		cfg.Concurrency = 1
		f.enqueue(5, "hot", 0)
		f.enqueue(1, "long", 0)
		f.start(lockServer, cfg, f.hangFirst(f.singleton(), hung, letGo))
		f.await("the slot was taken", func() bool { return len(hung) == 1 })
		f.start(lockServer, f.config(), f.singleton())
		release()
		f.awaitFinished("hot", 5)
	})
}

func TestServerThatIsCutOffFromTheStoreLeavesItsBacklogsToAnother(t *testing.T) {
	onEachRedis(t, func(t *testing.T, f *fleet) {
		release, network := f.holdHot(), servers.NewNetwork(t)
		f.enqueue(5, "hot", 0, asynq.MaxRetry(0))
		cfg := f.config()
		cfg.TaskCheckInterval = 5 * time.Second // so that the other server is nearly always first to an offer
		f.start(lockServer, cfg, asynqlock.Singleton(f.spec.Through(network).Open(t, quietLocks)))
		f.awaitWaiting(5)
		network.Refuse()
		f.start(lockServer, f.config(), f.singleton())
		release()
		f.awaitEmptyQueue()
		f.assertClean()
	})
}

func TestStackedKeysAreHadTogetherThoughOthersTakeTurnsOnEach(t *testing.T) {
	onEachRedis(t, func(_ *testing.T, f *fleet) {
		f.takeTurns("outer", 300*time.Millisecond)
		f.takeTurns("hot", 300*time.Millisecond)
		f.enqueue(3, "hot", 0, asynq.MaxRetry(0))
		locks := f.open()
		f.start(lockServer, f.config(), func(next asynq.Handler) asynq.Handler {
			return asynqlock.PerKey(locks, asynqlock.Key("outer"))(asynqlock.Singleton(locks)(next))
		})
		f.awaitEmptyQueue()
		f.assertClean()
		f.awaitNothingLeft()
	})
}

func TestBacklogFillsALimitAcrossServers(t *testing.T) {
	onEachRedis(t, func(t *testing.T, f *fleet) {
		outsider := f.open()
		var leases []*locker.Lease
		for range 6 {
			lease, err := outsider.Lock(t.Context(), "hot", locker.Limit(6))
			require.NoError(t, err)
			leases = append(leases, lease)
		}
		cfg := f.config()
		cfg.Concurrency = 4
		f.enqueue(12, "hot", 3*time.Second)
		f.start(lockServer, cfg, asynqlock.Singleton(f.open(), locker.Limit(6)))
		f.awaitWaiting(12)
		f.start(lockServer, cfg, asynqlock.Singleton(f.open(), locker.Limit(6)))
		for _, lease := range leases {
			require.NoError(t, lease.Unlock())
		}
		most := 0
		f.await("all had run", func() bool {
			most = max(most, f.read(func() int { return f.inside["hot"] }))
			return f.started() == 12
		})
		assert.Equal(t, 6, most)
	})
}

func TestTasksWithDifferentLimitsShareABacklogInOrder(t *testing.T) {
	onEachRedis(t, func(t *testing.T, f *fleet) {
		release, locks := f.holdHot(), f.open()
		for range 5 {
			f.enqueue(1, "alone", 0)
			f.enqueue(1, "pair", 0)
		}
		f.start(lockServer, f.config(), func(next asynq.Handler) asynq.Handler {
			checked := asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
				lease, _ := locker.FromContext(ctx)
				assert.Equal(t, task.Type() == "alone", lease.Exclusive())
				return next.ProcessTask(ctx, task)
			})
			mux := asynq.NewServeMux()
			mux.Handle("alone", asynqlock.PerKey(locks, asynqlock.Key("hot"))(checked))
			mux.Handle("pair", asynqlock.PerKey(locks, asynqlock.Key("hot"), locker.Limit(2))(checked))
			return mux
		})
		f.awaitWaiting(10)
		release()
		f.awaitEmptyQueue()
		f.assertClean()
	})
}
