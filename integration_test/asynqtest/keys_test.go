package asynqtest

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/middleware/asynqlock"
)

// lettersOfType gives a task of the type "ab" the keys "a" and "b".
func lettersOfType(_ context.Context, task *asynq.Task) (keys []string, _ error) {
	for _, letter := range task.Type() {
		keys = append(keys, string(letter))
	}
	return keys, nil
}

func TestTransfersInEveryDirectionAllRunAndNeverOverlap(t *testing.T) {
	onEachServer(t, func(t *testing.T, f *fleet, kind serverKind) {
		var inUse [4]atomic.Bool
		for i := range 32 {
			f.enqueue(1, fmt.Sprintf("%d%d", i%4, i/4%4), 0, asynq.MaxRetry(0))
		}
		for range 2 {
			lock := asynqlock.PerKeys(f.open(), lettersOfType)
			f.start(kind, f.config(), func(next asynq.Handler) asynq.Handler {
				return lock(asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
					from, to := task.Type()[0]-'0', task.Type()[1]-'0'
					for account := range map[byte]bool{from: true, to: true} {
						_, held := locker.LeaseFor(ctx, fmt.Sprint(account))
						assert.True(t, held)
						assert.False(t, inUse[account].Swap(true), "two holders")
						defer inUse[account].Store(false)
					}
					time.Sleep(5 * time.Millisecond)
					return next.ProcessTask(ctx, task)
				}))
			})
		}
		f.awaitEmptyQueue()
		f.assertClean()
		assert.Equal(t, 32, f.started())
	})
}

func TestTaskThatWaitsForItsSecondKeyTakesNoSlotAndKeepsNoKey(t *testing.T) {
	onEachRedis(t, func(t *testing.T, f *fleet) {
		lease, err := f.open().Lock(t.Context(), "b")
		require.NoError(t, err)
		cfg := f.config()
		cfg.Concurrency = 1
		f.enqueue(3, "ba", 0, asynq.MaxRetry(0))
		f.enqueue(1, "ac", 0, asynq.MaxRetry(0))
		f.start(lockServer, cfg, asynqlock.PerKeys(f.open(), lettersOfType))
		f.awaitFinished("ac", 1)
		f.awaitWaiting(3)
		require.NoError(t, lease.Unlock())
		f.awaitFinished("ba", 3)
		f.assertClean()
		f.awaitNothingLeft()
	})
}

func TestCloseWaitsForPostingsAndLaterPostingsForIt(t *testing.T) {
	onEachServer(t, func(t *testing.T, f *fleet, kind serverKind) {
		locks, inside := f.open(), func(key string) int { return f.read(func() int { return f.inside[key] }) }
		mayEnd := make(chan struct{})
		f.start(kind, f.config(), func(next asynq.Handler) asynq.Handler {
			mux := asynq.NewServeMux()
			mux.Handle("post", asynqlock.PerKey(locks, asynqlock.Key("hot"), locker.Shared())(asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
				assert.Zero(t, inside("close"))
				defer func() { <-mayEnd }()
				return next.ProcessTask(ctx, task)
			})))
			mux.Handle("close", asynqlock.PerKey(locks, asynqlock.Key("hot"))(next))
			return mux
		})
		early := f.enqueue(3, "post", 0)
		f.awaitFinished("post", 3)
		f.await("the leases had their labels", func() bool {
			infos, err := locks.List(t.Context(), "hot")
			require.NoError(t, err)
			var labels []string
			for _, info := range infos {
				labels = append(labels, info.Label)
			}
			return len(labels) == 3 && labels[0] != "" && assert.Contains(t, []string{"post " + early[0], "post " + early[1], "post " + early[2]}, labels[0])
		})
		closing := f.enqueue(1, "close", 100*time.Millisecond)
		f.await("the close was in line", func() bool {
			infos, err := locks.List(t.Context(), "hot")
			return err == nil && infos[0].Waiting == 1
		})
		f.enqueue(3, "post", 0)
		f.await("the later postings had been dequeued", func() bool { return f.stats().Pending == 0 })
		require.Equal(t, 3, f.started())

		close(mayEnd)
		f.awaitFinished("post", 6)
		assert.Equal(t, closing[0], f.ran()[3])
	})
}
