package asynqlock_test

import (
	"context"
	"fmt"
	"log"

	"github.com/alicebob/miniredis/v2"
	"github.com/hibiken/asynq"

	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/locker/memlock"
	"github.com/joblock/joblock/middleware/asynqlock"
)

func printKey(ctx context.Context, task *asynq.Task) error {
	lease, _ := locker.FromContext(ctx)
	fmt.Println(task.Type(), "runs under", lease.Key())
	return nil
}

func ExampleSingleton() {
	ctx := context.Background()
	locks, err := locker.Open(ctx, memlock.New()) // or redislock.New(rdb), and so on
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = locks.Close() }()

	mux := asynq.NewServeMux()
	mux.Use(asynqlock.Singleton(locks))
	mux.HandleFunc("search:rebuild", printKey)

	if err := mux.ProcessTask(ctx, asynq.NewTask("search:rebuild", nil)); err != nil {
		log.Panic(err)
	}
	// Output: search:rebuild runs under search:rebuild
}

func ExamplePerKey() {
	ctx := context.Background()
	locks, err := locker.Open(ctx, memlock.New())
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = locks.Close() }()

	type payment struct{ Account string }
	perAccount := asynqlock.PerKey(locks, asynqlock.JSONKey(func(p payment) string { return "account:" + p.Account }))

	mux := asynq.NewServeMux()
	mux.Handle("charge", perAccount(asynq.HandlerFunc(printKey)))
	mux.Handle("refund", perAccount(asynq.HandlerFunc(printKey)))

	for _, kind := range []string{"charge", "refund"} {
		if err := mux.ProcessTask(ctx, asynq.NewTask(kind, []byte(`{"account": "42"}`))); err != nil {
			log.Panic(err)
		}
	}
	// Output:
	// charge runs under account:42
	// refund runs under account:42
}

func ExampleNewServer() {
	embedded, err := miniredis.Run()
	if err != nil {
		log.Panic(err)
	}
	defer embedded.Close()
	queue := asynq.RedisClientOpt{Addr: embedded.Addr()}

	locks, err := locker.Open(context.Background(), memlock.New())
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = locks.Close() }() // after the server has shut down

	done := make(chan string)
	mux := asynq.NewServeMux()
	mux.Use(asynqlock.Singleton(locks))
	mux.HandleFunc("report:", func(_ context.Context, task *asynq.Task) error {
		done <- task.Type()
		return nil
	})
	server := asynqlock.NewServer(queue, asynq.Config{Concurrency: 2, LogLevel: asynq.ErrorLevel})
	if err := server.Start(mux); err != nil {
		log.Panic(err)
	}
	defer server.Shutdown()

	// Three tasks on a busy key would fill both slots of asynq's own server.
	busy, err := locks.Lock(context.Background(), "report:yearly")
	if err != nil {
		log.Panic(err)
	}
	client := asynq.NewClient(queue)
	defer func() { _ = client.Close() }()
	for _, kind := range []string{"report:yearly", "report:yearly", "report:yearly", "report:daily"} {
		if _, err := client.Enqueue(asynq.NewTask(kind, nil), asynq.MaxRetry(0)); err != nil {
			log.Panic(err)
		}
	}

	fmt.Println(<-done)
	if err := busy.Unlock(); err != nil {
		log.Panic(err)
	}
	fmt.Println(<-done, <-done, <-done)
	// Output:
	// report:daily
	// report:yearly report:yearly report:yearly
}
