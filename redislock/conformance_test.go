package redislock_test

import (
	"testing"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/locker/lockertest"
	"github.com/joblock/joblock/redislock"
)

func TestConformsOnMiniredis(t *testing.T) {
	lockertest.Run(t, func(t *testing.T) locker.Store { return redislock.New(newClient(t)) })
}

// newClient returns a client of a miniredis of its own.
func newClient(t *testing.T) *redis.Client { return connect(t, miniredis.RunT(t)) }

func connect(t *testing.T, server *miniredis.Miniredis) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: server.Addr()})
	t.Cleanup(func() { _ = client.Close() })
	return client
}
