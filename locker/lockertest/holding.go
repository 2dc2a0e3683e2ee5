package lockertest

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/locker"
)

func oneHolderWithRisingFences(r *fixture) {
	const workers, rounds = 8, 10
	lockers := r.openMany(4)
	var inside, fence, runs atomic.Int64
	job := func(ctx context.Context) error {
		defer inside.Add(-1)
		if inside.Add(1) > 1 {
			return errors.New("two holders at once")
		}
		mine := leaseOf(ctx).Fence()
		if before := fence.Swap(mine); mine <= before {
			return fmt.Errorf("fence %d came after %d", mine, before)
		}
		n := runs.Load()
		time.Sleep(time.Millisecond)
		runs.Store(n + 1)
		return nil
	}
	r.together(workers, func(i int) error {
		for range rounds {
			if err := lockers[i%len(lockers)].Do(r.ctx, r.key, job); err != nil {
				return err
			}
		}
		return nil
	})
	assert.EqualValues(r, workers*rounds, runs.Load())
	assert.Greater(r, r.lock(r.open()).Fence(), fence.Load(), "the fence of a newcomer on an idle key")
}

func tryLockTellsBusyFromFree(r *fixture) {
	a, b := r.open(), r.open()
	first := r.granted(a.TryLock(r.ctx, r.key))
	r.requireBusy(a)
	r.requireBusy(b)
	r.requireBusy(b, locker.WaitAtMost(20*time.Millisecond))
	require.NoError(r, b.Do(r.ctx, r.key, func(context.Context) error {
		return errors.New("the job ran on a busy key")
	}, locker.SkipIfBusy()))

	require.NoError(r, first.Unlock())
	second := r.granted(b.TryLock(r.ctx, r.key))
	assert.Greater(r, second.Fence(), first.Fence())
	require.NoError(r, first.Unlock())
	r.requireBusy(a)
}

func (r *fixture) awkwardKeys() []string {
	everyByte := make([]byte, 256)
	for i := range everyByte {
		everyByte[i] = byte(i)
	}
	long := r.key + strings.Repeat("\xff", locker.MaxKeyLen-len(r.key)-1)
	keys := []string{"a", "\x00", "\xff", " ", "/", ".", "..", "%", "*", long + "a", long + "b", long}
	for _, suffix := range []string{
		"", "a", "A", "á", "a\u0301", "a ", "a\x00", "a\x00b", "a\n", "ß", "ss", "🔒", "🔑", "\xc3", "\xfe",
		"/", "//", "/a", "/a/", "/.", "/..", "%2F", "%", "_", "*", "?", "[a]", "{a}", `\`, `\\`,
		"'", `"`, "`", "'; --", ":", ",", "|", string(everyByte),
	} {
		keys = append(keys, r.key+suffix)
	}
	return keys
}

func keysAreComparedExactly(r *fixture) {
	a, b := r.open(), r.open()
	keys := r.awkwardKeys()
	leases := make([]*locker.Lease, len(keys))
	for i, key := range keys {
		lease, err := a.TryLock(r.ctx, key)
		require.NoError(r, err, "key %q, while the keys before it are held", key)
		leases[i] = r.granted(lease, err)
	}
	r.until("List to show every key unchanged", func() bool {
		infos, err := b.List(r.ctx, "")
		require.NoError(r, err)
		return len(missing(keys, infos)) == 0
	})
	r.together(len(keys), func(i int) error {
		if err := b.Do(r.ctx, keys[i], nothing, locker.WaitAtMost(0)); !errors.Is(err, locker.ErrBusy) {
			return errors.Join(fmt.Errorf("key %q is held, and was not busy", keys[i]), err)
		}
		if err := leases[i].Unlock(); err != nil {
			return err
		}
		return b.Do(r.ctx, keys[i], nothing, locker.WaitAtMost(0))
	})
}

func missing(keys []string, infos []locker.Info) (absent []string) {
	listed := map[string]bool{}
	for _, info := range infos {
		listed[info.Key] = true
	}
	for _, key := range keys {
		if !listed[key] {
			absent = append(absent, key)
		}
	}
	return absent
}

func sameLabelStillExcludes(r *fixture) {
	a, b := r.open(locker.WithHolder("twin:1")), r.open(locker.WithHolder("twin:1"))
	lease := r.lock(a)
	r.requireBusy(b)
	require.NoError(r, b.Close())
	r.requireBusy(r.open(locker.WithHolder("twin:1")))
	require.NoError(r, lease.Unlock())
}

func longJobKeepsItsKey(r *fixture) {
	a := r.open(locker.WithTTL(shortTTL))
	lease := r.lock(a)
	// The first waiter keeps its place only if waiting claims are renewed too.
	entered := make(chan string, 2)
	enter := func(name string) func(context.Context) error {
		return func(context.Context) error { entered <- name; return nil }
	}
	first := r.startDo(r.open(locker.WithTTL(shortTTL)), enter("first"))
	r.awaitWaiting(a, 1)
	second := r.startDo(r.open(), enter("second"))
	r.awaitWaiting(a, 2)

	select {
	case <-time.After(3 * a.TTL()):
	case <-lease.Context().Done():
	case name := <-entered:
		require.FailNow(r, "the "+name+" waiter entered while the job ran")
	}
	require.NoError(r, lease.Unlock())
	require.NoError(r, errors.Join(<-first, <-second))
	assert.Equal(r, "first", <-entered)
}

func panicAndGoexitFreeTheKey(r *fixture) {
	a, b := r.open(), r.open()
	assert.PanicsWithValue(r, "boom", func() {
		_ = a.Do(r.ctx, r.key, func(context.Context) error { panic("boom") })
	})
	r.requireFree(b)

	exited := make(chan struct{})
	r.start(func() error {
		defer close(exited)
		return a.Do(r.ctx, r.key, func(context.Context) error { runtime.Goexit(); return nil })
	})
	receive(r, exited, "the goroutine to end")
	r.requireFree(b)
}

func nestedLocksFailOrStack(r *fixture) {
	l := r.open()
	innerKey := r.key + "/inner"
	outer := r.lock(l)
	inner := r.granted(l.Lock(outer.Context(), innerKey))
	ctx, cancel := context.WithTimeout(inner.Context(), lateness)
	defer cancel()

	assert.Same(r, inner, leaseOf(ctx))
	for key, want := range map[string]*locker.Lease{r.key: outer, innerKey: inner} {
		got, _ := locker.LeaseFor(ctx, key)
		assert.Same(r, want, got)
		assert.ErrorIs(r, l.Do(ctx, key, nothing), locker.ErrNested)
	}
}
