package asynqlock

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/hibiken/asynq"

	"github.com/joblock/joblock/internal/lockopt"
	"github.com/joblock/joblock/locker"
)

// longestUnlockWait is enough for a healthy store to confirm a release.
const longestUnlockWait = 250 * time.Millisecond

// A lock is a key, and the way in which one middleware takes it for one task.
type lock struct {
	locker    *locker.Locker
	key       string
	laterKeys []string // that PerKeys takes after it
	isLater   bool     // PerKeys has taken another before it
	lockopt.Settings
	collapseType string // the task's type under Collapse, and otherwise empty
}

// sameLease reports whether a lease for one of the locks would do for the other.
func sameLease(a, b lock) bool {
	return a.locker == b.locker && a.key == b.key && a.Limit == b.Limit
}

func (k lock) withoutWaitLimit() lock {
	k.Bounded, k.Skip = false, false
	return k
}

// run calls job under the lock, unless the task is skipped or steps aside.
func (k lock) run(ctx context.Context, job func(context.Context) error) error {
	if scope, ok := ctx.Value(scopeKey{}).(scope); ok && !scope.server.waitsInSlots.Load() {
		return scope.run(ctx, k, k.underLaterKeys(job))
	}
	if len(k.laterKeys) > 0 {
		return k.locker.DoAll(ctx, append([]string{k.key}, k.laterKeys...), job, k.options())
	}
	lease, err := k.acquire(ctx)
	if err != nil {
		return k.unlessSkipped(err)
	}
	return lease.Do(ctx, job, k.options())
}

// underLaterKeys has a task on a Server take its keys as stacked middlewares would.
func (k lock) underLaterKeys(job func(context.Context) error) func(context.Context) error {
	if len(k.laterKeys) == 0 {
		return job
	}
	k.key, k.laterKeys, k.isLater = k.laterKeys[0], k.laterKeys[1:], true
	return func(ctx context.Context) error { return k.run(ctx, job) }
}

// acquire waits for as long as the lock's options allow.
func (k lock) acquire(ctx context.Context) (*locker.Lease, error) {
	return k.locker.Lock(ctx, k.key, func(s *lockopt.Settings) {
		*s = lockopt.Settings{Limit: k.Limit, Bounded: k.Bounded, Wait: k.Wait, BusyIsSkip: k.Skip, Unobserved: k.Unobserved}
	})
}

func (k lock) unlessSkipped(acquireErr error) error {
	if k.Skip && errors.Is(acquireErr, locker.ErrBusy) {
		return nil
	}
	return acquireErr
}

// options are those under which the job runs. A slow store must not use up the
// timeout of a task whose work is done, or asynq would run it again.
func (k lock) options() locker.LockOption {
	var unlockWait time.Duration
	if k.Bounded { // only a task that may not wait would suffer from finding the key not yet free
		unlockWait = longestUnlockWait
	}
	return func(s *lockopt.Settings) {
		*s = k.Settings
		s.QuickUnlock, s.UnlockWait = true, unlockWait
	}
}

// runOrSkip is run for a lock with SkipIfBusy. asynq does not wait for a handler
// that it has cancelled, so the holder of the key may be an earlier run of this
// very task, whose work is not done. A retry shows that by its count, and a
// Server notes it with the task. asynq's own server leaves no trace when it puts
// a task back at a shutdown, so each run also holds a key made from the task's
// ID, by which the next can tell.
func (k lock) runOrSkip(ctx context.Context, job func(context.Context) error) error {
	id, isTask := asynq.GetTaskID(ctx)
	if !isTask {
		return k.run(ctx, job)
	}
	retried, _ := asynq.GetRetryCount(ctx)
	if retried > 0 {
		return k.withoutWaitLimit().run(ctx, job)
	}
	queue, _ := asynq.GetQueueName(ctx)
	own := lock{
		locker:   k.locker,
		key:      fmt.Sprintf("asynq:task:%.12x", sha256.Sum256(fmt.Appendf(nil, "%q %q %q", queue, id, k.key))),
		Settings: lockopt.Settings{Limit: 1, Bounded: true, Wait: k.Wait, Unobserved: true},
	}
	if scope, onServer := ctx.Value(scopeKey{}).(scope); !onServer || !scope.HasRun {
		alone := false
		err := own.run(ctx, func(ctx context.Context) error {
			alone = true
			return k.run(ctx, job)
		})
		if alone || !errors.Is(err, locker.ErrBusy) {
			return err
		}
	}
	return own.withoutWaitLimit().run(ctx, func(ctx context.Context) error {
		return k.withoutWaitLimit().run(ctx, job)
	})
}
