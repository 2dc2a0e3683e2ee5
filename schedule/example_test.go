package schedule_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/locker/memlock"
	"github.com/joblock/joblock/schedule"
)

func Example() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	locks, err := locker.Open(ctx, memlock.New()) // or redislock.New(rdb), gormlock.New(db), zklock.New(servers)
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = locks.Close() }()

	s := schedule.New(locks)
	err = s.Add("cache:refresh", "@every 100ms", func(_ context.Context, tick time.Time) error {
		fmt.Println("refreshing; the tick is aligned:", tick.UnixMilli()%100 == 0)
		stop()
		s.Remove("cache:refresh")
		return nil
	}, schedule.CatchUp(time.Hour), schedule.Locking(locker.HoldAtMost(time.Minute)))
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(s.Run(ctx))
	// Output:
	// refreshing; the tick is aligned: true
	// <nil>
}
