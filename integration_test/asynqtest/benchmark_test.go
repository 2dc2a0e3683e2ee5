package asynqtest

import (
	"context"
	"crypto/rand"
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/hibiken/asynq"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/setups"
)

// Run these with -benchtime=1x. Each figure is that of the last iteration.

// withRedsync locks as redsync's defaults do: 32 tries, and then an error.
func (f *fleet) withRedsync() asynq.MiddlewareFunc {
	mutexes := redsync.New(goredis.NewPool(f.spec.RedisClient(f.tb)))
	return func(next asynq.Handler) asynq.Handler {
		return asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
			m := mutexes.NewMutex(f.queue + task.Type())
			if err := m.LockContext(ctx); err != nil {
				return err
			}
			err := next.ProcessTask(ctx, task)
			_, unlockErr := m.UnlockContext(ctx)
			return errors.Join(err, unlockErr)
		})
	}
}

// startTwo starts two servers of 10 slots with default settings, but that a task
// which fails is retried after a second, so that back-off does not count against it.
func (f *fleet) startTwo(kind serverKind, lock func(*fleet) asynq.MiddlewareFunc) (began time.Time, stop func()) {
	cfg := f.config()
	cfg.RetryDelayFunc = func(int, error, *asynq.Task) time.Duration { return time.Second }
	locks := []asynq.MiddlewareFunc{lock(f), lock(f)}
	began = time.Now()
	first, second := f.start(kind, cfg, locks[0]), f.start(kind, cfg, locks[1])
	return began, func() {
		first.Shutdown()
		second.Shutdown()
	}
}

func BenchmarkHotKeyAheadOfOthers(b *testing.B) {
	const hot, others = 100, 200
	for _, c := range []struct {
		name string
		kind serverKind
		lock func(*fleet) asynq.MiddlewareFunc
	}{
		{"NewServer", lockServer, (*fleet).singleton},
		{"stock-middleware", stockServer, (*fleet).singleton},
		{"stock-redsync", stockServer, (*fleet).withRedsync},
	} {
		b.Run(c.name, func(b *testing.B) {
			for b.Loop() {
				f := newFleet(b, onRedis())
				f.enqueue(hot, "hot", 300*time.Millisecond)
				for i := range others {
					f.enqueue(1, strconv.Itoa(i), 5*time.Millisecond)
				}
				began, stop := f.startTwo(c.kind, c.lock)
				f.awaitFinished("hot", hot)
				f.awaitEmptyQueue()
				stop()

				var othersDone time.Duration
				for i := range others {
					othersDone = max(othersDone, f.lastEnd[strconv.Itoa(i)].Sub(began))
				}
				require.Zero(b, f.overlaps)
				b.ReportMetric(othersDone.Seconds(), "others-s")
				b.ReportMetric(f.lastEnd["hot"].Sub(began).Seconds(), "hot-s")
				b.ReportMetric(float64(len(f.failed())), "failures")
				b.ReportMetric(float64(f.stepAsides.Load())/hot, "step-asides/task")
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}

// BenchmarkBacklogOfShortTasks compares the time to drain with the time that the
// handlers took, and with the time that they were asked to sleep.
func BenchmarkBacklogOfShortTasks(b *testing.B) {
	const tasks, work = 3000, 5 * time.Millisecond
	for _, c := range []struct {
		name    string
		kind    serverKind
		enqueue func(*fleet, int, string, time.Duration, ...asynq.Option) []string
	}{
		{"NewServer", lockServer, (*fleet).enqueue},
		{"NewServer-in-order", lockServer, (*fleet).enqueueInOrder},
		{"stock-middleware", stockServer, (*fleet).enqueue},
	} {
		onEachRedisInTurn(b, c.name, func(b *testing.B, f *fleet) {
			c.enqueue(f, tasks, "hot", work, asynq.MaxRetry(0))
			began, stop := f.startTwo(c.kind, (*fleet).singleton)
			f.awaitFinished("hot", tasks)
			stop()

			f.assertClean()
			drained := f.lastEnd["hot"].Sub(began)
			b.ReportMetric(drained.Seconds(), "drain-s")
			b.ReportMetric(float64(drained)/float64(f.worked), "drain/work")
			b.ReportMetric(float64(drained)/float64(tasks*work), "drain/asked")
			b.ReportMetric(float64(f.stepAsides.Load())/tasks, "step-asides/task")
		})
	}
}

// BenchmarkFreeKeyBesideABacklog times tasks on free keys from their enqueue into
// an empty queue, while a backlog drains and just after each of five restarts.
func BenchmarkFreeKeyBesideABacklog(b *testing.B) {
	onEachRedisInTurn(b, "3000-tasks", func(b *testing.B, f *fleet) {
		f.enqueue(3000, "hot", 100*time.Millisecond)
		worker := f.start(lockServer, f.config(), f.singleton())
		f.await("the queue was empty", func() bool { return f.stats().Pending == 0 })
		timeFreeTask := func() time.Duration {
			key, began := rand.Text(), time.Now()
			f.enqueue(1, key, 0)
			f.awaitFinished(key, 1)
			f.mu.Lock()
			defer f.mu.Unlock()
			return f.lastEnd[key].Sub(began)
		}

		var steady, restarted time.Duration
		for range 5 {
			for range 10 {
				steady = max(steady, timeFreeTask())
			}
			worker.Shutdown()
			worker = f.start(lockServer, f.config(), f.singleton())
			restarted = max(restarted, timeFreeTask(), timeFreeTask())
		}
		b.ReportMetric(steady.Seconds(), "longest-s")
		b.ReportMetric(restarted.Seconds(), "longest-after-restart-s")
	})
}

func onEachRedisInTurn(b *testing.B, name string, measure func(*testing.B, *fleet)) {
	for kind, on := range map[string]func() setups.Spec{"redis": onRedis, "cluster": onCluster} {
		b.Run(name+"/"+kind, func(b *testing.B) {
			for b.Loop() {
				measure(b, newFleetOn(b, on(), on()))
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}
