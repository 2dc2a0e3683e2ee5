package asynqlock_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/hibiken/asynq"

	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/locker/memlock"
	"github.com/joblock/joblock/middleware/asynqlock"
)

func ExampleNewScheduler() {
	embedded, err := miniredis.Run()
	if err != nil {
		log.Panic(err)
	}
	defer embedded.Close()
	locks, err := locker.Open(context.Background(), memlock.New())
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = locks.Close() }()

	enqueued := make(chan string, 100)
	scheduler := asynqlock.NewScheduler(locks, asynq.RedisClientOpt{Addr: embedded.Addr()}, &asynq.SchedulerOpts{
		LogLevel: asynq.WarnLevel,
		PostEnqueueFunc: func(info *asynq.TaskInfo, err error) {
			if err == nil {
				enqueued <- info.Type + " on " + info.Queue
			}
		},
	})
	if _, err := scheduler.Register("@every 100ms", asynq.NewTask("report:send", nil), asynq.Queue("mail")); err != nil {
		log.Panic(err)
	}
	if err := scheduler.Start(); err != nil {
		log.Panic(err)
	}
	defer scheduler.Shutdown()
	fmt.Println(<-enqueued)
	// Output: report:send on mail
}

func ExampleWithTick() {
	ctx := asynqlock.WithTick(context.Background(), time.Date(2030, 3, 1, 2, 30, 0, 0, time.UTC))
	fmt.Println(asynqlock.Tick(ctx))
	// Output: 2030-03-01 02:30:00 +0000 UTC true
}
