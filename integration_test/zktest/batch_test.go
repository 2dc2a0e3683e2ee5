package zktest

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/setups"
	"github.com/joblock/joblock/locker"
)

// longKey is as long as a key may be, and three times that as a node's name.
func longKey(i int) string {
	return fmt.Sprintf("%s%04d", strings.Repeat("\xff", locker.MaxKeyLen-4), i)
}

// A batchedSession is a session whose calls can be made to go out as one batch. Its tests
// are not parallel: they would starve the heartbeats of the others.
type batchedSession struct {
	locker.Session
	tap
	spec    setups.Spec
	gate    sync.RWMutex
	multis  atomic.Int64
	largest atomic.Int64
}

const batchSize = 450

func openBatched(t *testing.T, tk tick) *batchedSession {
	c := &batchedSession{spec: tk.freshRoot()}
	c.pass = func(op uint32, request []byte) bool {
		c.gate.RLock()
		defer c.gate.RUnlock()
		if op == opMulti {
			c.multis.Add(1)
			c.largest.Store(max(c.largest.Load(), int64(len(request))))
		}
		return true
	}
	c.Session = openSession(t, c.store(c.spec))
	return c
}

// together keeps the first call's request back while the others queue behind it.
func (c *batchedSession) together(call func(i int)) {
	var started, done sync.WaitGroup
	started.Add(batchSize)
	c.gate.Lock()
	for i := range batchSize {
		done.Go(func() {
			started.Done()
			call(i)
		})
	}
	started.Wait()
	time.Sleep(100 * time.Millisecond)
	c.gate.Unlock()
	done.Wait()
}

func TestBatchesPastAMegabyteAreSplit(t *testing.T) {
	for _, tk := range ticks {
		c, ctx := openBatched(t, tk), boundedContext(t)
		claims := make([]locker.Claim, batchSize)
		c.together(func(i int) {
			claims[i] = locker.Claim{ID: locker.ClaimID(i + 1), Key: longKey(i), Limit: 1}
			answer, err := c.Try(ctx, claims[i])
			assert.NoError(t, err)
			assert.Equal(t, locker.Held, answer.Standing)
			claims[i].Fence = answer.Fence
		})
		require.False(t, t.Failed())
		renewal, err := c.Renew(ctx, claims)
		require.NoError(t, err)
		assert.Empty(t, renewal.Lost)
		c.together(func(i int) { assert.NoError(t, c.Release(ctx, claims[i])) })

		entries, err := c.List(ctx, "")
		require.NoError(t, err)
		assert.Empty(t, entries)
		assert.Greater(t, c.largest.Load(), int64(300<<10), "the calls were batched")
		assert.EqualValues(t, 1, c.dials.Load(), "the server dropped the connection")
	}
}

func TestManyTryingOneKeyCostsAFewCommits(t *testing.T) {
	c, ctx := openBatched(t, fastTick), boundedContext(t)
	var held atomic.Int64
	c.together(func(i int) {
		answer, err := c.Try(ctx, locker.Claim{ID: locker.ClaimID(i + 1), Key: "key", Limit: 1})
		if assert.NoError(t, err) && answer.Standing != locker.Busy {
			held.Add(1)
		}
	})
	assert.EqualValues(t, 1, held.Load())
	assert.Less(t, c.multis.Load(), int64(batchSize/10))
}

func TestOneKeysRefusalSparesTheRestOfItsBatch(t *testing.T) {
	c, ctx := openBatched(t, fastTick), boundedContext(t)
	// The other session's key looks new to the batchedSession, whose multi then fails on it.
	other := openSession(t, c.spec.Store(t))
	for i := 0; i < batchSize; i += 50 {
		try(t, other, locker.Claim{ID: locker.ClaimID(i + 1), Key: fmt.Sprint(i), Limit: 1}, locker.Held)
	}
	c.together(func(i int) {
		answer, err := c.Try(ctx, locker.Claim{ID: locker.ClaimID(i + 1), Key: fmt.Sprint(i), Limit: 1})
		assert.NoError(t, err)
		assert.Equal(t, i%50 == 0, answer.Standing == locker.Busy, "key %d", i)
	})
}
