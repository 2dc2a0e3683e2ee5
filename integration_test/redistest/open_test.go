package redistest

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/integration_test/setups"
	"github.com/joblock/joblock/locker"
)

func TestWrongPasswordIsNamedButNotShown(t *testing.T) {
	t.Parallel()
	r, _ := standalone(t, servers.RedisOptions{Password: "right-hunter2"})
	for password, want := range map[string]string{"wrong-hunter2": "WRONGPASS", "": "NOAUTH|unauthenticated"} {
		spec := r.spec
		spec.Password = password
		_, err := locker.Open(r.ctx, spec.Store(t))
		require.ErrorIs(t, err, locker.ErrRefused)
		assert.Regexp(t, want, err.Error())
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestOpenOnAReplicaSaysSo(t *testing.T) {
	t.Parallel()
	r, primary := standalone(t, servers.RedisOptions{})
	replica, _ := r.attachReplica(primary)
	_, err := locker.Open(r.ctx, r.storeOn(redis.NewClient(replica.Options())))
	assert.ErrorContains(t, err, "READONLY")
}

func TestKilledServerIsNamedAsTheCause(t *testing.T) {
	t.Parallel()
	for name, store := range map[string]func(*fixture, *servers.Redis) locker.Store{
		"stock dialer": func(r *fixture, server *servers.Redis) locker.Store {
			return r.storeOn(redis.NewClient(server.Options()))
		},
		// go-redis repeats a call more often if the dialer is not its own, as under Sentinel.
		"other dialer": func(r *fixture, _ *servers.Redis) locker.Store { return r.spec.Store(r) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, server := standalone(t, servers.RedisOptions{})
			l := r.openStore(store(r, server))
			server.Kill()

			began := time.Now()
			assert.ErrorContains(t, r.tryErr(l, key), "connection refused")
			t.Logf("TryLock failed after %v", time.Since(began))
			began = time.Now()
			_, err := locker.Open(r.ctx, store(r, server))
			assert.ErrorContains(t, err, "connection refused")
			t.Logf("Open failed after %v", time.Since(began))
			server.Start() // so that l can close promptly
		})
	}
}

func TestOpenOnAFrozenServerKeepsToItsDeadline(t *testing.T) {
	t.Parallel()
	r, server := standalone(t, servers.RedisOptions{})
	server.Pause()
	ctx, cancel := context.WithTimeout(r.ctx, 200*time.Millisecond)
	defer cancel()
	began := time.Now()
	_, err := locker.Open(ctx, r.spec.Store(t), locker.WithTTL(time.Minute))
	require.Error(t, err)
	assert.Less(t, time.Since(began), 5*time.Second, "the time that a call is given otherwise")
}

func TestTenProcessesOpenAnEmptyStoreAtOnce(t *testing.T) {
	t.Parallel()
	server := servers.StartRedis(t, servers.RedisOptions{})
	time.Sleep(locker.DefaultTTL + 2*time.Second) // a pause could now only mean that one took another for a sign of lost data
	r := newFixture(t, setups.OfRedis(server))
	var opening sync.WaitGroup
	for range 10 {
		store := r.spec.Store(t)
		opening.Go(func() {
			if l, err := locker.Open(r.ctx, store); assert.NoError(t, err) {
				t.Cleanup(func() { assert.NoError(t, l.Close()) })
			}
		})
	}
	opening.Wait()
	r.until("all to subscribe", func() bool { return r.subscribers(server) == 10 })
	assert.Negative(t, r.pauseLeft(server))
}
