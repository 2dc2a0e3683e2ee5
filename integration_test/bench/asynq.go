package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hibiken/asynq"
	"golang.org/x/sync/errgroup"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/integration_test/setups"
	"github.com/joblock/joblock/middleware/asynqlock"
)

const asynqTasks = 20_000

type asynqServer interface {
	Start(asynq.Handler) error
	Shutdown()
}

type asynqWay struct {
	name      string
	lock      func(servers.TB, setups.Spec) asynq.MiddlewareFunc
	stepAside bool
}

var asynqWays = []asynqWay{
	{name: "no lock", lock: func(servers.TB, setups.Spec) asynq.MiddlewareFunc {
		return func(next asynq.Handler) asynq.Handler { return next }
	}},
	{name: "redsync", lock: redsyncMiddleware},
	{name: "joblock", lock: joblockMiddleware},
	{name: "joblock, asynqlock.NewServer", lock: joblockMiddleware, stepAside: true},
}

func joblockMiddleware(tb servers.TB, spec setups.Spec) asynq.MiddlewareFunc {
	return asynqlock.PerKey(spec.Open(tb), func(_ context.Context, t *asynq.Task) (string, error) { return string(t.Payload()), nil })
}

func redsyncMiddleware(tb servers.TB, spec setups.Spec) asynq.MiddlewareFunc {
	lock := openRedsync(tb, spec)
	return func(next asynq.Handler) asynq.Handler {
		return asynq.HandlerFunc(func(ctx context.Context, t *asynq.Task) error {
			unlock, err := lock(string(t.Payload()))
			if err != nil {
				return err
			}
			return errors.Join(next.ProcessTask(ctx, t), unlock())
		})
	}
}

// compareInAsynq finds the time that each lock adds to an empty task.
func compareInAsynq(s store) {
	if !wanted("asynq") {
		return
	}
	times := make([][]time.Duration, len(asynqWays))
	for round := range *rounds {
		for turn := range asynqWays {
			i := (round + turn) % len(asynqWays)
			times[i] = append(times[i], drain(s.spec.Fresh(), asynqWays[i])/asynqTasks)
		}
	}
	fmt.Print("\n## asynq\n\n| Lock | Median | Range | Added to each task | Of redsync's |\n| --- | ---: | ---: | ---: | ---: |\n")
	added := func(i int) float64 { return (quantile(times[i], 0.5) - quantile(times[0], 0.5)).Seconds() * 1e6 }
	for i, way := range asynqWays {
		fmt.Printf("| %s | %s | %s–%s | %.0f µs | %.2f |\n", way.name, perSecond(1/quantile(times[i], 0.5).Seconds()),
			count(1/slices.Max(times[i]).Seconds()), count(1/slices.Min(times[i]).Seconds()), added(i), added(i)/added(1))
	}
}

// drain times two servers of ten slots through a queue of tasks on distinct keys.
func drain(spec setups.Spec, way asynqWay) time.Duration {
	var clients servers.Scope
	defer clients.Close()
	redis := asynq.RedisClientOpt{Addr: spec.Addrs[0]}
	client := asynq.NewClient(redis)
	var enqueuers errgroup.Group
	enqueuers.SetLimit(16)
	for range asynqTasks {
		enqueuers.Go(func() error {
			_, err := client.Enqueue(asynq.NewTask("empty", []byte(newKey())), asynq.Queue(spec.Namespace))
			return err
		})
	}
	must(errors.Join(enqueuers.Wait(), client.Close()))

	var ran atomic.Int64
	done := make(chan struct{})
	handler := asynq.HandlerFunc(func(context.Context, *asynq.Task) error {
		if ran.Add(1) == asynqTasks {
			close(done)
		}
		return nil
	})
	handlers := []asynq.Handler{way.lock(&clients, spec)(handler), way.lock(&clients, spec)(handler)}
	cfg := asynq.Config{Concurrency: 10, Queues: map[string]int{spec.Namespace: 1}, LogLevel: asynq.ErrorLevel}
	began := time.Now()
	for _, h := range handlers {
		var server asynqServer
		if way.stepAside {
			server = asynqlock.NewServer(redis, cfg)
		} else {
			server = asynq.NewServer(redis, cfg)
		}
		must(server.Start(h))
		clients.Cleanup(server.Shutdown)
	}
	<-done
	return time.Since(began)
}
