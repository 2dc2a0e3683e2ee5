package redislock_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/redislock"
)

func Example() {
	server, err := miniredis.Run() // stands in for your Redis
	if err != nil {
		log.Panic(err)
	}
	defer server.Close()
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer func() { _ = rdb.Close() }()

	ctx := context.Background()
	locks, err := locker.Open(ctx, redislock.New(rdb, redislock.WithNamespace("billing")))
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = locks.Close() }()

	err = locks.Do(ctx, "invoices", func(context.Context) error {
		_, err := locks.TryLock(ctx, "invoices")
		fmt.Println("busy for others:", errors.Is(err, locker.ErrBusy))
		return nil
	})
	fmt.Println("error:", err)
	// Output:
	// busy for others: true
	// error: <nil>
}
