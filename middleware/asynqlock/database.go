package asynqlock

import (
	"context"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/joblock/joblock/middleware/asynqlock/internal/broker"
)

// A database is the Redis database that a Scheduler enqueues into.
type database struct {
	redis redis.UniversalClient
	known atomic.Pointer[string]
}

// id calls Redis only until it has had an answer.
func (d *database) id(ctx context.Context) (string, error) {
	if known := d.known.Load(); known != nil {
		return *known, nil
	}
	return d.refresh(ctx)
}

// refresh also gives the ID back to a database that has lost it.
func (d *database) refresh(ctx context.Context) (string, error) {
	known := ""
	if p := d.known.Load(); p != nil {
		known = *p
	}
	id, err := broker.DatabaseID(ctx, d.redis, known)
	if err == nil {
		d.known.Store(&id)
	}
	return id, err
}
