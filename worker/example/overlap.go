package main

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/hibiken/asynq"
	"golang.org/x/sync/errgroup"
)

const (
	workers  = 3
	tasks    = "ABCDEF"
	taskTime = 200 * time.Millisecond
)

// showOverlap gives the same tasks to plain workers and to locked ones.
func (s *environment) showOverlap(ctx context.Context, out io.Writer) error {
	fmt.Fprintf(out, "\n1. Three asynq workers get %d tasks of a type that must not overlap\n", len(tasks))
	plain, err := s.runTasks(ctx, "plain", runPlainWorker)
	if err != nil {
		return err
	}
	locked, err := s.runTasks(ctx, "locked", func(ctx context.Context, queues asynq.RedisConnOpt, cfg asynq.Config, mux *asynq.ServeMux) error {
		return runWorker(ctx, s.store, queues, cfg, mux)
	})
	if err != nil {
		return err
	}

	plainOrigin, plainLength := extent(plain)
	lockedOrigin, lockedLength := extent(locked)
	length := max(plainLength, lockedLength)
	fmt.Fprintf(out, "\n   without the lock: %d at a time\n", mostAtOnce(plain))
	drawTimeline(out, "worker", workers, plain, plainOrigin, length)
	fmt.Fprintf(out, "   with asynqlock.Singleton: %d at a time\n", mostAtOnce(locked))
	drawTimeline(out, "worker", workers, locked, lockedOrigin, length)
	if most := mostAtOnce(locked); most != 1 {
		return fmt.Errorf("%d locked tasks ran at a time", most)
	}
	return nil
}

func runPlainWorker(ctx context.Context, queues asynq.RedisConnOpt, cfg asynq.Config, mux *asynq.ServeMux) error {
	srv := asynq.NewServer(queues, cfg)
	if err := srv.Start(mux); err != nil {
		return err
	}
	<-ctx.Done()
	srv.Shutdown()
	return nil
}

// runTasks returns when the workers have run every task and stopped.
func (s *environment) runTasks(ctx context.Context, queue string, worker func(context.Context, asynq.RedisConnOpt, asynq.Config, *asynq.ServeMux) error) ([]span, error) {
	kind := s.prefix + "rebuild" // the task's type, and so its key
	client := asynq.NewClientFromRedisClient(s.redis)
	for _, label := range tasks {
		if _, err := client.EnqueueContext(ctx, asynq.NewTask(kind, []byte{byte(label)}), asynq.Queue(queue), asynq.MaxRetry(0)); err != nil {
			return nil, err
		}
	}

	working, stop := context.WithCancel(ctx)
	defer stop()
	fleet, working := errgroup.WithContext(working)
	done := make(chan span, len(tasks))
	for row := range workers {
		mux := asynq.NewServeMux()
		mux.HandleFunc(kind, func(_ context.Context, task *asynq.Task) error {
			start := time.Now()
			time.Sleep(taskTime)
			done <- span{row: row, label: rune(task.Payload()[0]), start: start, end: time.Now()}
			return nil
		})
		cfg := asynq.Config{
			Concurrency: 1, Queues: map[string]int{queue: 1}, TaskCheckInterval: 20 * time.Millisecond, LogLevel: asynq.ErrorLevel,
		}
		fleet.Go(func() error { return worker(working, s.queues, cfg, mux) })
	}

	var spans []span
	for len(spans) < len(tasks) && working.Err() == nil {
		select {
		case run := <-done:
			spans = append(spans, run)
		case <-working.Done():
		}
	}
	stop()
	if err := fleet.Wait(); err != nil {
		return nil, err
	}
	return spans, ctx.Err()
}
