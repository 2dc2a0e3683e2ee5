package asynqtest

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/hibiken/asynq"
	"github.com/stretchr/testify/require"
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
		name    string
		kind    serverKind
		lock    func(*fleet) asynq.MiddlewareFunc
		retries int
	}{
		{"NewServer", lockServer, (*fleet).singleton, 25},
		{"NewServer-MaxRetry0", lockServer, (*fleet).singleton, 0},
		{"stock-middleware", stockServer, (*fleet).singleton, 25},
		{"stock-redsync", stockServer, (*fleet).withRedsync, 25},
	} {
		b.Run(c.name, func(b *testing.B) {
			for b.Loop() {
				f := newFleet(b, onRedis())
				f.enqueue(hot, "hot", 300*time.Millisecond, asynq.MaxRetry(c.retries))
				for i := range others {
					f.enqueue(1, strconv.Itoa(i), 5*time.Millisecond, asynq.MaxRetry(c.retries))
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

func BenchmarkBacklogOfShortTasks(b *testing.B) {
	const tasks, work = 3000, 5 * time.Millisecond
	for _, c := range []struct {
		name    string
		kind    serverKind
		retries int
	}{
		{"NewServer", lockServer, 25},
		{"NewServer-MaxRetry0", lockServer, 0},
		{"stock-middleware", stockServer, 25},
	} {
		b.Run(c.name, func(b *testing.B) {
			for b.Loop() {
				f := newFleet(b, onRedis())
				f.enqueue(tasks, "hot", work, asynq.MaxRetry(c.retries))
				began, stop := f.startTwo(c.kind, (*fleet).singleton)
				f.awaitFinished("hot", tasks)
				stop()

				f.assertClean()
				drained := f.lastEnd["hot"].Sub(began)
				b.ReportMetric(drained.Seconds(), "drain-s")
				b.ReportMetric(float64(drained)/float64(tasks*work), "drain/work")
				b.ReportMetric(float64(f.stepAsides.Load())/tasks, "step-asides/task")
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}
