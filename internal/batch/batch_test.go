package batch_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/joblock/joblock/internal/batch"
)

const (
	roundTrip = time.Millisecond
	timeout   = time.Second
)

type call = batch.Call[int, int]

// inBubble gives test a Batcher whose server doubles numbers, unless send
// objects, and the batches that it has been sent.
func inBubble(t *testing.T, send func(context.Context, []*call) error, test func(*testing.T, *batch.Batcher[int, int], *[][]int)) {
	synctest.Test(t, func(t *testing.T) {
		var sent [][]int
		b := batch.New(timeout, func(ctx context.Context, calls []*call) error {
			var reqs []int
			for _, c := range calls {
				reqs, c.Res = append(reqs, c.Req), 2*c.Req
			}
			sent = append(sent, reqs)
			time.Sleep(roundTrip)
			return send(ctx, calls)
		})
		defer b.Close()
		test(t, b, &sent)
	})
}

func succeed(context.Context, []*call) error { return nil }

// behindOne has a first call in flight while it queues the rest, in order.
func behindOne(n int, do func(int)) {
	var callers sync.WaitGroup
	for i := range n {
		callers.Go(func() { do(i) })
		synctest.Wait()
	}
	callers.Wait()
}

func TestLoneCallGoesAtOnceAndThoseBehindItTogetherInOrder(t *testing.T) {
	inBubble(t, succeed, func(t *testing.T, b *batch.Batcher[int, int], sent *[][]int) {
		began := time.Now()
		behindOne(4, func(i int) {
			res, err := b.Do(t.Context(), i)
			assert.NoError(t, err)
			assert.Equal(t, 2*i, res)
		})
		assert.Equal(t, [][]int{{0}, {1, 2, 3}}, *sent)
		assert.Equal(t, 2*roundTrip, time.Since(began))
	})
}

func TestBatchesAreCapped(t *testing.T) {
	inBubble(t, succeed, func(t *testing.T, b *batch.Batcher[int, int], sent *[][]int) {
		behindOne(batch.MaxSize+3, func(i int) { _, _ = b.Do(t.Context(), i) })
		assert.Equal(t, []int{batch.MaxSize + 1, batch.MaxSize + 2}, (*sent)[2])
	})
}

func TestCallWhoseCallerHasGoneIsNotSent(t *testing.T) {
	inBubble(t, succeed, func(t *testing.T, b *batch.Batcher[int, int], sent *[][]int) {
		behindOne(3, func(i int) {
			ctx, cancel := context.WithTimeout(t.Context(), []time.Duration{roundTrip / 2, roundTrip / 2, timeout}[i])
			defer cancel()
			_, err := b.Do(ctx, i)
			assert.Equal(t, i < 2, errors.Is(err, context.DeadlineExceeded))
		})
		assert.Equal(t, [][]int{{0}, {2}}, *sent)
	})
}

func TestFinishedCallsAreSparedTheBatchsError(t *testing.T) {
	broken := errors.New("broken")
	firstOnly := func(_ context.Context, calls []*call) error {
		calls[0].Finish(nil)
		return broken
	}
	inBubble(t, firstOnly, func(t *testing.T, b *batch.Batcher[int, int], _ *[][]int) {
		behindOne(3, func(i int) {
			_, err := b.Do(t.Context(), i)
			assert.Equal(t, i == 2, errors.Is(err, broken))
		})
	})
}

func TestUnfinishedCallsCanBeSentAgain(t *testing.T) {
	oneAtATime := func(_ context.Context, calls []*call) error {
		calls[0].Finish(nil)
		return batch.ErrAgain
	}
	inBubble(t, oneAtATime, func(t *testing.T, b *batch.Batcher[int, int], sent *[][]int) {
		behindOne(3, func(i int) { _, _ = b.Do(t.Context(), i) })
		assert.Equal(t, [][]int{{0}, {1, 2}, {2}}, *sent)
	})
}

func TestBatchHasADeadlineAndCloseFailsTheRest(t *testing.T) {
	hang := func(ctx context.Context, _ []*call) error {
		<-ctx.Done()
		return ctx.Err()
	}
	inBubble(t, hang, func(t *testing.T, b *batch.Batcher[int, int], _ *[][]int) {
		began := time.Now()
		_, err := b.Do(t.Context(), 0)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, timeout, time.Since(began))

		time.AfterFunc(timeout/2, b.Close)
		behindOne(2, func(i int) {
			_, err := b.Do(t.Context(), i)
			assert.ErrorIs(t, err, []error{context.Canceled, batch.ErrClosed}[i])
		})
	})
}
