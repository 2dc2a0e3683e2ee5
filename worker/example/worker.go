package main

import (
	"context"

	"github.com/hibiken/asynq"

	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/middleware/asynqlock"
)

// runWorker serves mux until ctx ends. However many workers share the store,
// each task type runs on one of them at a time. Copy it, and give it a store:
// redislock.New(rdb), gormlock.New(db) or zklock.New(servers).
func runWorker(ctx context.Context, store locker.Store, queues asynq.RedisConnOpt, cfg asynq.Config, mux *asynq.ServeMux) error {
	locks, err := locker.Open(ctx, store)
	if err != nil {
		return err
	}
	mux.Use(asynqlock.Singleton(locks))
	srv := asynqlock.NewServer(queues, cfg) // in place of asynq.NewServer, so that waiting tasks take no slot

	if err = srv.Start(mux); err == nil {
		<-ctx.Done()
		srv.Shutdown() // first, so that running tasks finish under their locks
	}
	if closeErr := locks.Close(); err == nil {
		err = closeErr
	}
	return err
}
