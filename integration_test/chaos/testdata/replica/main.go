// Command replica schedules a plain job and two asynq entries, until SIGTERM. It uses
// only what the first release had, so that it can be built against that too.
//
// Its arguments are the store's URL, the address of asynq's Redis, a spec, and a file
// to which each run of the plain job adds its tick.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/hibiken/asynq"

	"github.com/joblock/joblock/internal/storeurl"
	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/middleware/asynqlock"
	"github.com/joblock/joblock/schedule"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	spec := os.Args[3]
	journal := must(os.OpenFile(os.Args[4], os.O_APPEND|os.O_WRONLY, 0))
	store, _, err := must(storeurl.Parse(os.Args[1])).Open()
	check(err)
	locks, err := locker.Open(ctx, store)
	for ; err != nil && ctx.Err() == nil; locks, err = locker.Open(ctx, store) {
		time.Sleep(100 * time.Millisecond)
	}
	check(err)
	defer locks.Close()

	entries := asynqlock.NewScheduler(locks, asynq.RedisClientOpt{Addr: os.Args[2]}, nil)
	must(entries.Register(spec, asynq.NewTask("plain", nil)))
	must(entries.Register(spec, asynq.NewTaskWithHeaders("with options", nil, map[string]string{"tenant": "7"}, asynq.MaxRetry(1))))
	check(entries.Start())
	defer entries.Shutdown()

	jobs := schedule.New(locks)
	check(jobs.Add("job", spec, func(_ context.Context, tick time.Time) error {
		time.Sleep(100 * time.Millisecond)
		_, err := fmt.Fprintln(journal, tick.UnixMilli())
		return err
	}))
	fmt.Println("scheduling")
	check(jobs.Run(ctx))
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
