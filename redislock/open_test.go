package redislock_test

import (
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/redislock"
)

func TestOpenNamesTheMistake(t *testing.T) {
	client, closed := newClient(t), newClient(t)
	require.NoError(t, closed.Close())
	ring := redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"only": client.Options().Addr}})
	t.Cleanup(func() { _ = ring.Close() })
	require.NoError(t, client.Set(t.Context(), "joblock:{taken}", "a string", 0).Err())
	type wrapper struct{ redis.UniversalClient }

	for name, c := range map[string]struct {
		store *redislock.Store
		want  string
	}{
		"nil":                 {redislock.New(nil), "client is nil"},
		"nil client":          {redislock.New((*redis.Client)(nil)), "client is nil"},
		"nil cluster client":  {redislock.New((*redis.ClusterClient)(nil)), "client is nil"},
		"ring":                {redislock.New(ring), "redis.Ring"},
		"wrapped client":      {redislock.New(wrapper{client}), "pass the *redis.Client"},
		"closed client":       {redislock.New(closed), "client is closed"},
		"empty namespace":     {redislock.New(client, redislock.WithNamespace("")), `WithNamespace("")`},
		"braces in namespace": {redislock.New(client, redislock.WithNamespace("a}b")), "braces"},
		"key of another type": {redislock.New(client, redislock.WithNamespace("taken")), "WRONGTYPE"},
	} {
		_, err := locker.Open(t.Context(), c.store)
		assert.ErrorContains(t, err, c.want, name)
	}
}

func TestNamespacesAndDatabasesAreApart(t *testing.T) {
	client := newClient(t)
	other := redis.NewClient(&redis.Options{Addr: client.Options().Addr, DB: 1})
	t.Cleanup(func() { _ = other.Close() })
	for _, store := range []*redislock.Store{
		redislock.New(client), redislock.New(other), redislock.New(client, redislock.WithNamespace("büro *")),
	} {
		// Another's subscription must not be taken for a sign of lost data either.
		assert.Equal(t, locker.Held, try(t, openSession(t, store), locker.Claim{ID: 1, Key: "job", Limit: 1}).Standing)
	}
}
