package asynqlock

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/joblock/joblock/middleware/asynqlock/internal/broker"
)

// A database is the Redis database that a Scheduler enqueues into.
type database struct {
	redis redis.UniversalClient
	known atomic.Pointer[broker.DatabaseID]
}

// id calls Redis only until it has had an answer.
func (d *database) id(ctx context.Context) (broker.DatabaseID, error) {
	if known := d.known.Load(); known != nil {
		return *known, nil
	}
	return d.refresh(ctx)
}

// refresh also gives the ID back to a database that has lost it.
func (d *database) refresh(ctx context.Context) (broker.DatabaseID, error) {
	proposed := broker.DatabaseID{Address: d.address(), Created: time.Now().UnixMicro()}
	if known := d.known.Load(); known != nil {
		proposed = *known
	}
	id, err := broker.IdentifyDatabase(ctx, d.redis, proposed)
	if err == nil {
		d.known.Store(&id)
	}
	return id, err
}

// address need not be unique: the time of creation tells databases apart.
func (d *database) address() string {
	switch client := d.redis.(type) {
	case *redis.Client:
		return shortHash("%q %d", client.Options().Addr, client.Options().DB)
	case *redis.ClusterClient:
		return shortHash("%q", client.Options().Addrs)
	}
	return "unknown"
}
