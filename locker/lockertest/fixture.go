package lockertest

import (
	"context"
	"crypto/rand"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/locker"
)

const (
	propertyTimeout = 90 * time.Second // for a whole property; only a failure waits it out
	shortTTL        = 2 * time.Second  // for properties that wait for a lease to run out
	lateness        = 5 * time.Second  // allowed for a server's tick and a busy machine together
)

// A fixture is one property's store, and a key that nobody else uses.
type fixture struct {
	*testing.T
	ctx   context.Context
	store locker.Store
	key   string
}

func newFixture(t *testing.T, store locker.Store) *fixture {
	ctx, cancel := context.WithTimeout(t.Context(), propertyTimeout)
	t.Cleanup(cancel)
	return &fixture{T: t, ctx: ctx, store: store, key: rand.Text()[:12]}
}

// open returns a Locker that stands for a process of its own.
func (r *fixture) open(opts ...locker.Option) *locker.Locker {
	r.Helper()
	return r.openOn(r.store, opts...)
}

func (r *fixture) openOn(store locker.Store, opts ...locker.Option) *locker.Locker {
	r.Helper()
	l, err := locker.Open(r.ctx, store, append([]locker.Option{locker.WithLogger(r.logger())}, opts...)...)
	require.NoError(r, err)
	r.Cleanup(func() { assert.NoError(r, l.Close()) })
	return l
}

func (r *fixture) openMany(n int) []*locker.Locker {
	r.Helper()
	lockers := make([]*locker.Locker, n)
	for i := range lockers {
		lockers[i] = r.open()
	}
	return lockers
}

func (r *fixture) logger() *slog.Logger { return slog.New(slog.NewTextHandler(r.Output(), nil)) }

// lock waits for the fixture's key.
func (r *fixture) lock(l *locker.Locker, opts ...locker.LockOption) *locker.Lease {
	r.Helper()
	return r.granted(l.Lock(r.ctx, r.key, opts...))
}

// granted has the lease unlocked when the property ends, so that Close need not wait for it.
func (r *fixture) granted(lease *locker.Lease, err error) *locker.Lease {
	r.Helper()
	require.NoError(r, err)
	r.Cleanup(func() { _ = lease.Unlock() }) // it may have been ended on purpose
	return lease
}

func (r *fixture) requireBusy(l *locker.Locker, opts ...locker.LockOption) {
	r.Helper()
	lease, err := l.TryLock(r.ctx, r.key, opts...)
	if err == nil {
		_ = lease.Unlock() // the property fails in any case
	}
	require.ErrorIs(r, err, locker.ErrBusy)
}

func (r *fixture) requireFree(l *locker.Locker, opts ...locker.LockOption) {
	r.Helper()
	require.NoError(r, r.granted(l.TryLock(r.ctx, r.key, opts...)).Unlock())
}

// start runs fn on a goroutine that the property waits for, and delivers its error.
func (r *fixture) start(fn func() error) <-chan error {
	result := make(chan error, 1)
	var wg sync.WaitGroup
	wg.Go(func() { result <- fn() })
	r.Cleanup(wg.Wait)
	return result
}

// startDo runs fn under the fixture's key in the background.
func (r *fixture) startDo(l *locker.Locker, fn func(context.Context) error, opts ...locker.LockOption) <-chan error {
	return r.start(func() error { return l.Do(r.ctx, r.key, fn, opts...) })
}

// together calls fn(0) to fn(n-1) side by side, and requires that all succeed.
func (r *fixture) together(n int, fn func(i int) error) {
	r.Helper()
	results := make([]<-chan error, n)
	for i := range results {
		results[i] = r.start(func() error { return fn(i) })
	}
	for _, result := range results {
		require.NoError(r, <-result)
	}
}

func receive[T any](r *fixture, ch <-chan T, what string) T {
	r.Helper()
	select {
	case v := <-ch:
		return v
	case <-r.ctx.Done():
		require.FailNow(r, "gave up waiting for "+what)
		panic("unreachable")
	}
}

func (r *fixture) until(what string, done func() bool) {
	r.Helper()
	for pause := time.Millisecond; !done(); pause = min(2*pause, 100*time.Millisecond) {
		receive(r, time.After(pause), what)
	}
}

// listUntil lists the keys that begin with the fixture's until it likes the
// result. A store may answer List from a server that lags.
func (r *fixture) listUntil(l *locker.Locker, what string, done func([]locker.Info) bool) (infos []locker.Info) {
	r.Helper()
	r.until(what, func() bool {
		var err error
		infos, err = l.List(r.ctx, r.key)
		require.NoError(r, err, "waiting for %s", what)
		return done(infos)
	})
	return infos
}

// awaitWaiting returns once the key is held and n processes are in line for it.
func (r *fixture) awaitWaiting(l *locker.Locker, n int) {
	r.Helper()
	r.listUntil(l, "the line to have its length", func(infos []locker.Info) bool {
		return len(infos) > 0 && infos[0].Waiting == n
	})
}

func (r *fixture) awaitHolders(l *locker.Locker, n int) []locker.Info {
	r.Helper()
	return r.listUntil(l, "List to show the holders", func(infos []locker.Info) bool { return len(infos) == n })
}

func nothing(context.Context) error { return nil }

func leaseOf(ctx context.Context) *locker.Lease {
	lease, _ := locker.FromContext(ctx)
	return lease
}
