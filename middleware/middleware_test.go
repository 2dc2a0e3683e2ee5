package middleware_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/locker/memlock"
	"github.com/joblock/joblock/middleware"
)

type job = func(context.Context) error

// A wrap puts fn under key on a replica of its own.
type wrap func(key string, fn job, opts ...locker.LockOption) job

func eachMiddleware(t *testing.T, test func(t *testing.T, wrap wrap)) {
	for name, middle := range map[string]func(*locker.Locker, string, job, ...locker.LockOption) job{
		"Singleton": middleware.Singleton,
		"PerKey": func(l *locker.Locker, key string, fn job, opts ...locker.LockOption) job {
			type task struct {
				key string
				fn  job
			}
			wrapped := middleware.PerKey(l, func(t task) string { return t.key },
				func(ctx context.Context, t task) error { return t.fn(ctx) }, opts...)
			return func(ctx context.Context) error { return wrapped(ctx, task{key, fn}) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				store := memlock.New()
				test(t, func(key string, fn job, opts ...locker.LockOption) job {
					l, err := locker.Open(t.Context(), store)
					require.NoError(t, err)
					t.Cleanup(func() { assert.NoError(t, l.Close()) })
					return middle(l, key, fn, opts...)
				})
			})
		})
	}
}

func oneSecond(context.Context) error {
	time.Sleep(time.Second)
	return nil
}

// timeTogether returns how long jobs take when all start at once.
func timeTogether(t *testing.T, jobs ...job) time.Duration {
	began := time.Now()
	var wg sync.WaitGroup
	for _, fn := range jobs {
		wg.Go(func() { assert.NoError(t, fn(t.Context())) })
	}
	wg.Wait()
	return time.Since(began)
}

func TestOnlyCallsOnOneKeyTakeTurns(t *testing.T) {
	eachMiddleware(t, func(t *testing.T, wrap wrap) {
		a, b, other := wrap("k", oneSecond), wrap("k", oneSecond), wrap("other", oneSecond)
		assert.Equal(t, 4*time.Second, timeTogether(t, a, a, b, b))
		assert.Equal(t, time.Second, timeTogether(t, a, other))
	})
}

func TestJobGetsItsLeaseAndReturnsItsError(t *testing.T) {
	eachMiddleware(t, func(t *testing.T, wrap wrap) {
		failure := errors.New("failed")
		assert.Equal(t, failure, wrap("k", func(ctx context.Context) error {
			_, ok := locker.LeaseFor(ctx, "k")
			assert.True(t, ok)
			return failure
		})(t.Context()))
	})
}

func TestJobIsNotCalledWithoutItsKey(t *testing.T) {
	eachMiddleware(t, func(t *testing.T, wrap wrap) {
		never := func(context.Context) error { return errors.New("the job ran") }
		assert.ErrorIs(t, wrap("", never)(t.Context()), locker.ErrInvalidKey)
		require.NoError(t, wrap("k", func(ctx context.Context) error {
			began := time.Now()
			assert.NoError(t, wrap("k", never, locker.SkipIfBusy())(ctx))
			assert.ErrorIs(t, wrap("k", never, locker.WaitAtMost(time.Minute))(ctx), locker.ErrBusy)
			assert.Equal(t, time.Minute, time.Since(began))

			ctx, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			assert.ErrorIs(t, wrap("k", never)(ctx), context.DeadlineExceeded)
			return nil
		})(t.Context()))
	})
}

func TestLimitPassesThrough(t *testing.T) {
	eachMiddleware(t, func(t *testing.T, wrap wrap) {
		a, b := wrap("k", oneSecond, locker.Limit(3)), wrap("k", oneSecond, locker.Limit(3))
		assert.Equal(t, 2*time.Second, timeTogether(t, a, a, a, b, b, b))
	})
}

func TestHoldAtMostPassesThrough(t *testing.T) {
	eachMiddleware(t, func(t *testing.T, wrap wrap) {
		assert.ErrorIs(t, wrap("k", oneSecond, locker.HoldAtMost(time.Millisecond))(t.Context()), locker.ErrHeldTooLong)
	})
}
