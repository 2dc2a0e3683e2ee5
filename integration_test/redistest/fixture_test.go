// Package redistest breaks real Redis servers under redislock. Its tests mostly
// wait, so give go test -parallel 16.
package redistest

import (
	"context"
	"log/slog"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/integration_test/setups"
	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/redislock"
)

const (
	key         = "job"
	waitTimeout = time.Minute // only a failure waits it out
)

var shortTTL = locker.WithTTL(3 * time.Second)

// A fixture is one test's namespace, with default settings.
type fixture struct {
	*testing.T
	ctx  context.Context
	spec setups.Spec
	hash string
}

func newFixture(t *testing.T, spec setups.Spec) *fixture {
	ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
	t.Cleanup(cancel)
	return &fixture{T: t, ctx: ctx, spec: spec.Guarded(), hash: "joblock:{" + spec.Namespace + "}"}
}

// inUse begins the namespace without the pause that a new server would cost.
func (r *fixture) inUse() *fixture {
	spec := r.spec
	spec.Disposable = true
	require.NoError(r, r.openStore(spec.Store(r)).Close())
	return r
}

func standalone(t *testing.T, opts servers.RedisOptions) (*fixture, *servers.Redis) {
	server := servers.StartRedis(t, opts)
	return newFixture(t, setups.OfRedis(server)).inUse(), server
}

// open returns a Locker that stands for a process of its own.
func (r *fixture) open(opts ...locker.Option) *locker.Locker {
	return r.openStore(r.spec.Store(r), opts...)
}

// openApart is open, with a network of its own.
func (r *fixture) openApart() (*locker.Locker, *servers.Network) {
	network := servers.NewNetwork(r)
	return r.openStore(r.spec.Through(network).Store(r)), network
}

func (r *fixture) openStore(store locker.Store, opts ...locker.Option) *locker.Locker {
	r.Helper()
	logger := locker.WithLogger(slog.New(slog.NewTextHandler(r.Output(), nil)))
	l, err := locker.Open(r.ctx, store, append([]locker.Option{logger}, opts...)...)
	require.NoError(r, err)
	r.Cleanup(func() { assert.NoError(r, l.Close()) })
	return l
}

// storeOn has client closed when the test ends.
func (r *fixture) storeOn(client redis.UniversalClient, opts ...redislock.Option) locker.Store {
	r.Cleanup(func() { _ = client.Close() })
	return redislock.New(client, append(opts, redislock.WithNamespace(r.spec.Namespace))...)
}

// withDetour returns a store whose connections pass through the proxy until
// bypass is called. Faults of the proxy then strike only the older ones.
func (r *fixture) withDetour(server *servers.Redis) (store locker.Store, proxy *servers.Proxy, bypass func()) {
	proxy = servers.NewProxy(r, server.Addr)
	var direct atomic.Bool
	opts := server.Options()
	opts.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
		if !direct.Load() {
			addr = proxy.Addr
		}
		return new(net.Dialer).DialContext(ctx, network, addr)
	}
	return r.storeOn(redis.NewClient(opts)), proxy, func() { direct.Store(true) }
}

func (r *fixture) lock(l *locker.Locker, key string) *locker.Lease {
	r.Helper()
	lease, err := l.Lock(r.ctx, key)
	require.NoError(r, err)
	r.Cleanup(func() { _ = lease.Unlock() }) // it may have been lost on purpose
	return lease
}

// works waits until l can lock and unlock a free key.
func (r *fixture) works(l *locker.Locker) {
	r.Helper()
	require.NoError(r, r.lock(l, "free").Unlock())
}

// tryErr returns the error of a TryLock, which must fail.
func (r *fixture) tryErr(l *locker.Locker, key string) error {
	r.Helper()
	lease, err := l.TryLock(r.ctx, key)
	if err == nil {
		_ = lease.Unlock() // the test fails in any case
	}
	require.Error(r, err, "%q was granted", key)
	return err
}

// succeed has l wait for the key of earlier. The function that it returns waits
// until l has had it, and requires that it came after earlier, by time and by fence.
func (r *fixture) succeed(earlier *locker.Lease, l *locker.Locker) (wait func()) {
	var err error
	var running sync.WaitGroup
	running.Go(func() {
		err = l.Do(r.ctx, earlier.Key(), func(ctx context.Context) error {
			lease, _ := locker.FromContext(ctx)
			assert.Error(r, earlier.Context().Err(), "two holders")
			assert.Greater(r, lease.Fence(), earlier.Fence())
			return nil
		})
	})
	r.Cleanup(running.Wait)
	return func() {
		r.Helper()
		running.Wait()
		require.NoError(r, err)
	}
}

// lost waits for the lease to be lost, and returns the cause.
func (r *fixture) lost(lease *locker.Lease) error {
	r.Helper()
	r.until("the holder to be told", func() bool { return lease.Context().Err() != nil })
	cause := context.Cause(lease.Context())
	require.ErrorIs(r, cause, locker.ErrLost)
	return cause
}

// outlasts requires that the lease is still good after d.
func (r *fixture) outlasts(lease *locker.Lease, d time.Duration) {
	r.Helper()
	select {
	case <-lease.Context().Done():
	case <-time.After(d):
	}
	require.NoError(r, lease.Err())
}

func (r *fixture) until(what string, done func() bool) {
	r.Helper()
	for !done() {
		require.NoError(r, r.ctx.Err(), "waiting for %s", what)
		time.Sleep(25 * time.Millisecond)
	}
}

func (r *fixture) do(server *servers.Redis, command ...any) {
	r.Helper()
	require.NoError(r, server.Admin.Do(r.ctx, command...).Err())
}

func (r *fixture) field(server *servers.Redis, name string) string {
	return server.Admin.HGet(r.ctx, r.hash, name).Val()
}

// awaitLine waits until the key has this many holders and waiters on the server.
func (r *fixture) awaitLine(server *servers.Redis, holders, waiters int) {
	r.Helper()
	r.until("the line to have its length", func() bool {
		line := r.field(server, "k:"+key)
		return strings.Count(line, " h\n") == holders && strings.Count(line, " w\n") == waiters
	})
}

// pauseLeft is zero or less if the server grants keys.
func (r *fixture) pauseLeft(server *servers.Redis) time.Duration {
	end, _ := server.Admin.HGet(r.ctx, r.hash, "pause").Int64() // none is 0
	return time.Until(time.UnixMilli(end))
}

func (r *fixture) subscribers(server *servers.Redis) int64 {
	channel := r.hash + ":0"
	return server.Admin.PubSubNumSub(r.ctx, channel).Val()[channel]
}

func (r *fixture) info(server *servers.Redis, section string) string {
	return server.Admin.Info(r.ctx, section).Val()
}

func (r *fixture) recovered(since time.Time) {
	r.Helper()
	r.Logf("recovered in %v", time.Since(since).Round(time.Millisecond))
}
