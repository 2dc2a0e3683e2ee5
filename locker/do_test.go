package locker_test

import (
	"context"
	"errors"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/locker"
)

type traceKey struct{}

func TestLeaseContextKeepsValuesButNotCancellation(t *testing.T) {
	inFleet(t, func(f *fleet) {
		lease, err := f.a.Lock(context.WithValue(f.within(time.Second), traceKey{}, "trace"), key)
		require.NoError(f, err)
		ctx := lease.Context()
		pass(3 * ttl)
		assert.NoError(f, ctx.Err())
		assert.NoError(f, lease.Err())
		assert.Equal(f, "trace", ctx.Value(traceKey{}))
		assert.Same(f, lease, leaseOf(ctx))
		assert.Equal(f, key, lease.Key())
		assert.Equal(f, "memory", lease.StoreKind())
		assert.True(f, lease.Exclusive())

		require.NoError(f, lease.Unlock())
		assert.Equal(f, context.Canceled, context.Cause(ctx))
		assert.ErrorIs(f, lease.Err(), locker.ErrLost)
		assert.NoError(f, lease.Unlock())
		assert.Equal(f, 1, f.a.link.count(opRelease))
	})
}

func TestCancelledJobKeepsItsKeyUntilItReturns(t *testing.T) {
	inFleet(t, func(f *fleet) {
		job := spawn(func() error {
			return f.a.Do(f.within(time.Second), key, func(ctx context.Context) error {
				<-ctx.Done()
				time.Sleep(5 * ttl)
				return ctx.Err()
			})
		})
		began := time.Now()
		f.lock(f.b)
		assert.Equal(f, time.Second+5*ttl, time.Since(began))
		assert.Equal(f, context.DeadlineExceeded, job.wait())
	})
}

func TestEndedContextNeverReachesTheStore(t *testing.T) {
	inFleet(t, func(f *fleet) {
		ctx, cancel := context.WithCancelCause(f.ctx)
		cancel(locker.ErrBusy) // some other key's
		err := f.a.Do(ctx, key, f.mustNotRun, locker.SkipIfBusy())
		assert.ErrorIs(f, err, context.Canceled)
		f.assertBroken(err)
		assert.Zero(f, f.a.link.count(opTry))
	})
}

func TestJobDoesNotStartOnAContextThatEndedWithTheGrant(t *testing.T) {
	inFleet(t, func(f *fleet) {
		ctx, cancel := context.WithCancel(f.ctx)
		f.a.link.failNext(opTry, func(_ context.Context, apply func()) error { apply(); cancel(); return nil })
		assert.ErrorIs(f, f.a.Do(ctx, key, f.mustNotRun, locker.WaitAtMost(0)), context.Canceled)
		assert.NoError(f, f.try(f.b))
	})
}

func TestJobsOwnBusyErrorIsNotASkip(t *testing.T) {
	inFleet(t, func(f *fleet) {
		err := f.a.Do(f.ctx, key, func(context.Context) error { return locker.ErrBusy }, locker.SkipIfBusy())
		assert.Equal(f, locker.ErrBusy, err)
		assert.Empty(f, f.a.saw(locker.EventSkip))
	})
}

func TestAbortedJobFreesItsKeyAndIsObserved(t *testing.T) {
	eachInFleet(t, map[string]any{"panic": "boom", "Goexit": nil}, func(f *fleet, value any) {
		<-spawn(func() error {
			defer func() { assert.Equal(f, value, recover()) }()
			return f.a.Do(f.ctx, key, func(context.Context) error {
				if value == nil {
					runtime.Goexit()
				}
				panic(value)
			})
		}).done
		assert.NoError(f, f.try(f.b))
		assert.Zero(f, f.a.Kept())
		assert.ErrorContains(f, f.a.saw(locker.EventJob)[0].Err, "panicked")
	})
}

func TestOnlyALiveLeaseOfTheSameLockerIsNested(t *testing.T) {
	inFleet(t, func(f *fleet) {
		outer := f.lock(f.a)
		require.NoError(f, f.a.Do(outer.Context(), "inner", func(ctx context.Context) error {
			assert.ErrorIs(f, f.a.Do(ctx, key, f.mustNotRun), locker.ErrNested)
			assert.ErrorIs(f, f.a.Do(ctx, key, f.mustNotRun, locker.SkipIfBusy()), locker.ErrNested)
			assert.ErrorIs(f, f.b.Do(ctx, key, f.mustNotRun, locker.WaitAtMost(0)), locker.ErrBusy)
			return nil
		}))
		detached := context.WithoutCancel(outer.Context())
		require.NoError(f, outer.Unlock())
		assert.NoError(f, f.a.Do(detached, key, nothing))
	})
}

func TestStackedLeasesAreFoundByKeyAndEndInwards(t *testing.T) {
	inFleet(t, func(f *fleet) {
		_, ok := locker.FromContext(f.ctx)
		assert.False(f, ok)
		err := f.a.Do(f.ctx, key, func(outer context.Context) error {
			return f.b.Do(outer, "inner", func(ctx context.Context) error {
				assert.Equal(f, "inner", leaseOf(ctx).Key())
				lease, _ := locker.LeaseFor(ctx, key)
				assert.Same(f, leaseOf(outer), lease)
				_, ok := locker.LeaseFor(ctx, "neither")
				assert.False(f, ok)
				<-ctx.Done()
				return nil
			})
		}, locker.HoldAtMost(time.Second))
		assert.ErrorIs(f, err, locker.ErrHeldTooLong)
	})
}

func TestLeadStandsAgainAfterALoss(t *testing.T) {
	eachInFleet(t, map[string]error{"nil": nil, "an error": errors.New("stopped")}, func(f *fleet, result error) {
		fences := make(chan int64, 3)
		leader := spawn(func() error {
			return f.a.Lead(f.within(10*ttl), key, func(ctx context.Context) error {
				fences <- leaseOf(ctx).Fence()
				<-ctx.Done()
				if errors.Is(context.Cause(ctx), locker.ErrLost) {
					return result
				}
				return nil
			})
		})
		f.a.link.fail(lostRequest)
		pass(3 * ttl)
		f.a.link.heal()
		pass(ttl)
		require.NoError(f, f.b.Revoke(f.ctx, key))
		assert.ErrorIs(f, leader.wait(), context.DeadlineExceeded)
		require.Len(f, fences, 3)
		assert.IsIncreasing(f, []int64{<-fences, <-fences, <-fences})
	})
}

func TestLeadReturnsWhenItsJobDoesOrTheLockerCloses(t *testing.T) {
	inFleet(t, func(f *fleet) {
		failure := errors.New("failed")
		assert.NoError(f, f.a.Lead(f.ctx, key, nothing))
		assert.Equal(f, failure, f.a.Lead(f.ctx, key, func(context.Context) error { return failure }))
		assert.Equal(f, locker.ErrLost, f.a.Lead(f.ctx, key, func(context.Context) error { return locker.ErrLost }), "of some other lease")

		leader := spawn(func() error { return f.a.Lead(f.ctx, key, untilCancelled) })
		follower := spawn(func() error { return f.b.Lead(f.ctx, key, f.mustNotRun) })
		require.NoError(f, errors.Join(f.b.Close(), f.a.Close()))
		assert.ErrorIs(f, leader.wait(), locker.ErrClosed)
		assert.ErrorIs(f, follower.wait(), locker.ErrClosed)
	})
}

func TestEventsTellEachCallsStory(t *testing.T) {
	inFleet(t, func(f *fleet) {
		holder := f.lock(f.b)
		require.NoError(f, f.a.Do(f.ctx, key, f.mustNotRun, locker.SkipIfBusy()))
		busy := f.a.Do(f.ctx, key, f.mustNotRun, locker.WaitAtMost(time.Second))
		tick := time.Now()
		var fence int64
		job := spawn(func() error {
			_, err := f.a.Once(f.ctx, key, tick, func(ctx context.Context) error {
				fence = leaseOf(ctx).Fence()
				time.Sleep(4 * time.Second)
				return nil
			}, locker.HoldAtMost(3*time.Second))
			return err
		})
		pass(2 * time.Second)
		require.NoError(f, holder.Unlock())
		lost := job.wait()

		assert.Equal(f, []locker.Event{
			{Kind: locker.EventWait, Key: key},
			{Kind: locker.EventSkip, Key: key},
			{Kind: locker.EventWait, Key: key},
			{Kind: locker.EventGiveUp, Key: key, Duration: time.Second, Err: busy},
			{Kind: locker.EventWait, Key: key},
			{Kind: locker.EventGrant, Key: key, Fence: fence, Duration: 2 * time.Second},
			{Kind: locker.EventLoss, Key: key, Fence: fence, Err: locker.ErrHeldTooLong},
			{Kind: locker.EventJob, Key: key, Fence: fence, Duration: 4 * time.Second, Err: lost},
			{Kind: locker.EventRelease, Key: key, Fence: fence, Duration: 4 * time.Second},
			{Kind: locker.EventTick, Key: key, Tick: tick, Ran: true, Duration: 6 * time.Second, Err: lost},
		}, f.a.saw(""))
		assert.Contains(f, f.a.logged(), "HoldAtMost")
	})
}

func TestObserverSeesTheCallersValuesAndMayCallTheLocker(t *testing.T) {
	inFleet(t, func(f *fleet) {
		var p *process
		var held []int
		p = f.start(locker.WithObserver(locker.ObserverFunc(func(ctx context.Context, _ locker.Event) {
			assert.Equal(f, "trace", ctx.Value(traceKey{}))
			infos, err := p.List(f.ctx, key)
			assert.NoError(f, err)
			held = append(held, len(infos))
		})))
		require.NoError(f, p.Do(context.WithValue(f.ctx, traceKey{}, "trace"), key, nothing))
		assert.Equal(f, []int{0, 1, 1, 1}, held, "at the wait, the grant, the job and the release")
	})
}

func TestLeaseDoRunsUnderTheCallersContextAndUnlocks(t *testing.T) {
	inFleet(t, func(f *fleet) {
		taken := f.lock(f.a, locker.HoldAtMost(time.Second))
		err := taken.Do(context.WithValue(f.ctx, traceKey{}, "trace"), func(ctx context.Context) error {
			assert.Equal(f, "trace", ctx.Value(traceKey{}))
			assert.Equal(f, taken.Fence(), leaseOf(ctx).Fence())
			assert.NoError(f, taken.Unlock())
			assert.ErrorIs(f, f.try(f.b), locker.ErrBusy)

			began := time.Now()
			<-ctx.Done()
			assert.Equal(f, time.Minute, time.Since(began))
			return nil
		}, locker.HoldAtMost(time.Minute))
		assert.ErrorIs(f, err, locker.ErrHeldTooLong)
		assert.NoError(f, f.try(f.b))
	})
}

func TestLeaseDoRunsNothingOnceTheLeaseOrTheContextHasEnded(t *testing.T) {
	inFleet(t, func(f *fleet) {
		ended := f.lock(f.a, locker.HoldAtMost(time.Second))
		pass(time.Second)
		assert.ErrorIs(f, ended.Do(f.ctx, f.mustNotRun), locker.ErrHeldTooLong)
		assert.NoError(f, f.try(f.b))

		assert.ErrorIs(f, f.lock(f.a).Do(f.within(0), f.mustNotRun), context.DeadlineExceeded)
		assert.NoError(f, f.try(f.b))
	})
}
