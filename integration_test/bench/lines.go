package main

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/locker"
)

// A lineShape is a way for many processes to want one key.
type lineShape struct {
	name    string
	callers int           // in each process
	work    time.Duration // enough for its callers to have to wait
	option  func(process int) locker.LockOption
}

var lineShapes = []lineShape{
	{"exclusive", 1, 0, func(int) locker.LockOption { return locker.Limit(1) }},
	{"Limit(2)", 2, 0, func(int) locker.LockOption { return locker.Limit(2) }},
	{"Limit(100)", 50, 10 * time.Millisecond, func(int) locker.LockOption { return locker.Limit(100) }},
	{"Shared", 1, 0, func(process int) locker.LockOption { // they wait only for one that takes the key alone
		if process%5 == 0 {
			return locker.Limit(1)
		}
		return locker.Shared()
	}},
}

// measureLines keeps every process in line for one key. The key is never idle, so the
// time between grants is what one costs, in the server and in all its clients together.
func measureLines(stores []store) {
	heading := sync.OnceFunc(func() {
		fmt.Print("\n## lines\n\n| Store | Key | Processes | A grant | Of the row above | Requests a grant | Another key |\n| --- | --- | ---: | ---: | ---: | ---: | ---: |\n")
	})
	for _, s := range stores {
		for _, shape := range lineShapes {
			var before time.Duration
			for _, processes := range []int{10, 100, 1000} {
				if !wanted(fmt.Sprintf("lines/%s/%s/%d", s.name, shape.name, processes)) {
					continue
				}
				heading()
				grant, requests, other := measureLine(s, shape, processes)
				growth := ""
				if before > 0 {
					growth = fmt.Sprintf("%.2f×", float64(grant)/float64(before))
				}
				fmt.Printf("| %s | %s | %d | %s | %s | %.1f | %s |\n", s.name, shape.name, processes, millis(grant), growth, requests, millis(other))
				before = grant
			}
		}
	}
}

// measureLine also returns the median time to lock and unlock another key meanwhile.
func measureLine(s store, shape lineShape, processes int) (grant time.Duration, requests float64, other time.Duration) {
	var clients servers.Scope
	defer clients.Close()
	spec, m := metered(s.spec.Fresh())
	quiet := locker.WithLogger(slog.New(slog.DiscardHandler))
	bystander := spec.Open(&clients)
	hold(&clients, bystander, 1, func(int) string { return "bystander" }) // it must not be lost
	lockers := make([]*locker.Locker, processes)
	for i := range lockers {
		lockers[i] = spec.Open(&clients, quiet)
	}

	running, stop := context.WithCancel(ctx)
	var callers sync.WaitGroup
	var grants atomic.Int64
	for process, l := range lockers {
		for range shape.callers {
			callers.Go(func() {
				for running.Err() == nil {
					err := l.Do(running, "line", func(context.Context) error {
						time.Sleep(shape.work)
						grants.Add(1)
						return nil
					}, shape.option(process))
					if running.Err() == nil {
						must(err)
					}
				}
			})
		}
		time.Sleep(time.Millisecond)
	}
	time.Sleep(3 * *runFor)

	var others []time.Duration
	began, grantsBefore, requestsBefore := time.Now(), grants.Load(), m.requests.Load()
	for time.Since(began) < 5**runFor {
		asked := time.Now()
		must(bystander.Do(ctx, newKey(), nothing))
		others = append(others, time.Since(asked))
		time.Sleep(50 * time.Millisecond)
	}
	granted := max(grants.Load()-grantsBefore, 1)
	grant, requests = time.Since(began)/time.Duration(granted), float64(m.requests.Load()-requestsBefore)/float64(granted)
	stop()
	callers.Wait()
	return grant, requests, quantile(others, 0.5)
}
