package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"gorm.io/gorm"

	"github.com/hibiken/asynq"

	"github.com/joblock/joblock/gormlock"
	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/integration_test/setups"
	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/middleware"
	"github.com/joblock/joblock/middleware/asynqlock"
	"github.com/joblock/joblock/schedule"
)

// A scene is what a call is timed in.
type scene struct {
	tb       servers.TB
	spec     setups.Spec
	l, other *locker.Locker
	ledger   setups.Spec
}

type timedCall struct {
	name       string
	prepare    func(scene) (call func() error)
	alone      bool // not from many goroutines as well
	needsRedis bool
}

func nothing(context.Context) error { return nil }

var timedCalls = []timedCall{
	{name: "Do", prepare: func(s scene) func() error {
		return func() error { return s.l.Do(ctx, newKey(), nothing) }
	}},
	{name: "middleware.PerKey", prepare: func(s scene) func() error {
		job := middleware.PerKey(s.l, func(key string) string { return key }, func(context.Context, string) error { return nil })
		return func() error { return job(ctx, newKey()) }
	}},
	{name: "middleware.Singleton", prepare: func(s scene) func() error {
		job := middleware.Singleton(s.l, "one", nothing)
		return func() error { return job(ctx) }
	}},
	{name: "TryLock, free", prepare: func(s scene) func() error {
		return func() error { return s.l.Do(ctx, newKey(), nothing, locker.WaitAtMost(0)) }
	}},
	{name: "TryLock, busy elsewhere", prepare: func(s scene) func() error {
		hold(s.tb, s.other, 1, func(int) string { return "busy" })
		return func() error {
			if _, err := s.l.TryLock(ctx, "busy"); !errors.Is(err, locker.ErrBusy) {
				return errors.Join(errors.New("the key was not busy"), err)
			}
			return nil
		}
	}},
	{name: "Once", prepare: func(s scene) func() error {
		return func() error {
			_, err := s.l.Once(ctx, newKey(), time.Now(), nothing)
			return err
		}
	}},
	{name: "Limit(10)", prepare: func(s scene) func() error {
		return func() error { return s.l.Do(ctx, "pool", nothing, locker.Limit(10)) }
	}},
	{name: "Limit(1000), 900 held", prepare: func(s scene) func() error {
		hold(s.tb, s.other, 900, func(int) string { return "pool" }, locker.Limit(1000))
		return func() error { return s.l.Do(ctx, "pool", nothing, locker.Limit(1000)) }
	}},
	{name: "Shared", prepare: func(s scene) func() error {
		hold(s.tb, s.other, 10, func(int) string { return "pool" }, locker.Shared())
		return func() error { return s.l.Do(ctx, "pool", nothing, locker.Shared()) }
	}},
	{name: "DoAll of 2", prepare: func(s scene) func() error { return doAll(s, 2) }},
	{name: "DoAll of 100", prepare: func(s scene) func() error { return doAll(s, 100) }},
	{name: "Do with Guard", prepare: func(s scene) func() error {
		db := s.ledger.Gorm(s.tb)
		pool, err := db.DB()
		must(errors.Join(err, gormlock.Migrate(db)))
		pool.SetMaxIdleConns(peerPool)
		return func() error {
			return s.l.Do(ctx, newKey(), func(ctx context.Context) error {
				lease, _ := locker.FromContext(ctx)
				return db.Transaction(func(tx *gorm.DB) error { return gormlock.Guard(tx, lease) })
			})
		}
	}},
	{name: "List of 100", alone: true, prepare: func(s scene) func() error { return list(s, 100) }},
	{name: "List of 100,000", alone: true, prepare: func(s scene) func() error { return list(s, 100_000) }},
	{name: "Jobs of 100", alone: true, prepare: func(s scene) func() error { return jobs(s, 100) }},
	{name: "EnqueueInOrder", needsRedis: true, prepare: func(s scene) func() error {
		client := asynqlock.NewClientFromRedisClient(redisClient(s.tb, s.spec))
		return func() error { return enqueueInOrder(client, s, "one") }
	}},
	{name: "joblock run", alone: true, prepare: func(s scene) func() error { return command(s, "run", "key", "--", "true") }},
	{name: "joblock run --cron", alone: true, prepare: func(s scene) func() error {
		return func() error { return command(s, "run", "--cron", "@daily", newKey(), "--", "true")() }
	}},
	{name: "joblock jobs of 20,000", alone: true, prepare: func(s scene) func() error {
		jobs(s, 20_000)
		return command(s, "jobs")
	}},
	{name: "joblock backlog of 20,000 keys", alone: true, needsRedis: true, prepare: func(s scene) func() error {
		client := asynqlock.NewClientFromRedisClient(redisClient(s.tb, s.spec))
		inParallel(60_000, func(i int) error { return enqueueInOrder(client, s, strconv.Itoa(i/3)) })
		return command(s, "backlog")
	}},
}

func doAll(s scene, n int) func() error {
	return func() error {
		keys := make([]string, n)
		for i := range keys {
			keys[i] = newKey()
		}
		return s.l.DoAll(ctx, keys, nothing)
	}
}

// jobs returns once the store has n jobs.
func jobs(s scene, n int) func() error {
	scheduler := schedule.New(s.other)
	for range n {
		must(scheduler.Add(newKey(), "@yearly", func(context.Context, time.Time) error { return nil }))
	}
	running, stop := context.WithCancel(ctx)
	defer stop()
	go func() { _ = scheduler.Run(running) }() // it ends with stop
	listAll := func() error {
		infos, err := s.l.Jobs(ctx, "")
		if err == nil && len(infos) != n {
			return fmt.Errorf("listed %d of %d jobs", len(infos), n)
		}
		return err
	}
	for listAll() != nil {
		time.Sleep(time.Second)
	}
	return listAll
}

func enqueueInOrder(client *asynqlock.Client, s scene, key string) error {
	_, err := client.EnqueueInOrder(ctx, key, asynq.NewTask("empty", nil), asynq.Queue(s.spec.Namespace))
	return err
}

func list(s scene, n int) func() error {
	for range 10 { // one ZooKeeper session cannot bear them all, nor two cores renew them all each 10 s
		hold(s.tb, s.spec.Open(s.tb, locker.WithTTL(time.Minute)), n/10, func(int) string { return newKey() })
	}
	return func() error {
		infos, err := s.l.List(ctx, "")
		if err == nil && len(infos) != n {
			return fmt.Errorf("listed %d of %d leases", len(infos), n)
		}
		return err
	}
}

// hold takes n leases, and keeps them until tb ends.
func hold(tb servers.TB, l *locker.Locker, n int, key func(int) string, opts ...locker.LockOption) []*locker.Lease {
	leases := make([]*locker.Lease, n)
	inParallel(n, func(i int) (err error) {
		leases[i], err = l.Lock(ctx, key(i), opts...)
		return err
	})
	tb.Cleanup(func() { inParallel(n, func(i int) error { return leases[i].Unlock() }) })
	return leases
}

func inParallel(n int, fn func(int) error) {
	const width = 256
	var goroutines sync.WaitGroup
	for g := range width {
		goroutines.Go(func() {
			for i := g; i < n; i += width {
				must(fn(i))
			}
		})
	}
	goroutines.Wait()
}

// timeCalls gives each call's median time alone, and its rate from 64 goroutines.
func timeCalls(stores []store) {
	heading := sync.OnceFunc(func() {
		fmt.Print("\n## calls\n\n| Call | Redis | MySQL | ZooKeeper |\n| --- | ---: | ---: | ---: |\n")
	})
	for _, c := range timedCalls {
		cells := make([]string, len(stores))
		for i, s := range stores {
			if wanted("calls/"+s.name+"/"+c.name) && (!c.needsRedis || s.spec.Kind == setups.Redis) {
				heading()
				cells[i] = timeCall(c, s.spec.Fresh(), stores[1].spec)
			}
		}
		if strings.Join(cells, "") != "" {
			fmt.Printf("| %s | %s |\n", c.name, strings.Join(cells, " | "))
		}
	}
}

func timeCall(c timedCall, spec, ledger setups.Spec) string {
	var clients servers.Scope
	defer clients.Close()
	call := c.prepare(scene{tb: &clients, spec: spec, l: spec.Open(&clients), other: spec.Open(&clients), ledger: ledger})
	var times []time.Duration
	for end := time.Now().Add(*runFor); time.Now().Before(end); {
		began := time.Now()
		must(call())
		times = append(times, time.Since(began))
	}
	cell := millis(quantile(times, 0.5))
	if c.alone {
		return cell
	}
	asNode := func(string) (func() error, error) { return func() error { return nil }, call() }
	return cell + ", " + perSecond(workload{nodes: 1, goroutines: 64}.run([]node{asNode}, *runFor).rate)
}
