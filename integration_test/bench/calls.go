package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"gorm.io/gorm"

	"github.com/joblock/joblock/gormlock"
	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/integration_test/setups"
	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/middleware"
)

// A scene is what a call is timed in.
type scene struct {
	tb       servers.TB
	spec     setups.Spec
	l, other *locker.Locker
	ledger   setups.Spec
}

type timedCall struct {
	name    string
	prepare func(scene) (call func() error)
	alone   bool // not from many goroutines as well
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
	{name: "joblock run", alone: true, prepare: func(s scene) func() error {
		command := buildCommand()
		return func() error {
			return exec.Command(command, "run", "--store", storeURL(s.spec), "key", "--", "true").Run()
		}
	}},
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

var buildCommand = sync.OnceValue(func() string {
	dir, err := os.MkdirTemp("", "joblock-bench")
	must(err)
	all.Cleanup(func() { _ = os.RemoveAll(dir) })
	build := exec.Command("go", "build", "-C", "..", "-o", dir, "./cmd/joblock")
	build.Stderr = os.Stderr
	must(build.Run())
	return filepath.Join(dir, "joblock")
})

func storeURL(s setups.Spec) string {
	switch s.Kind {
	case setups.MySQL:
		return fmt.Sprintf("mysql://%s@%s/%s?table=%s", s.User, s.Addrs[0], s.Database, s.Namespace)
	case setups.ZooKeeper:
		return fmt.Sprintf("zk://%s/%s", s.Addrs[0], s.Namespace)
	}
	return fmt.Sprintf("redis://%s?disposable=true&namespace=%s", s.Addrs[0], s.Namespace)
}

// timeCalls gives each call's median time alone, and its rate from 64 goroutines.
func timeCalls(stores []store) {
	heading := sync.OnceFunc(func() {
		fmt.Print("\n## calls\n\n| Call | Redis | MySQL | ZooKeeper |\n| --- | ---: | ---: | ---: |\n")
	})
	for _, c := range timedCalls {
		cells := make([]string, len(stores))
		for i, s := range stores {
			if wanted("calls/" + s.name + "/" + c.name) {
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
