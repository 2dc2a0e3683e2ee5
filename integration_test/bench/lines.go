package main

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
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
	work    time.Duration // the mean; enough to make the limit bind
	option  func(process int) locker.LockOption
}

var lineShapes = []lineShape{
	{"exclusive", 1, 0, func(int) locker.LockOption { return locker.Limit(1) }},
	{"Limit(2)", 2, 0, func(int) locker.LockOption { return locker.Limit(2) }},
	{"Limit(100)", 50, 250 * time.Millisecond, func(int) locker.LockOption { return locker.Limit(100) }},
	{"Shared", 1, 0, func(process int) locker.LockOption { // they wait only for one that takes the key alone
		if process%5 == 0 {
			return locker.Limit(1)
		}
		return locker.Shared()
	}},
}

// A lineCost is what a busy key costs.
type lineCost struct {
	rate     float64       // of grants
	cpu      time.Duration // for each, in the server and all its clients together
	requests float64       // for each
	otherKey time.Duration // the median time to lock and unlock one meanwhile
}

// measureLines opens 1,000 processes, and has more and more of them wait for one key.
func measureLines(stores []store) {
	heading := sync.OnceFunc(func() {
		fmt.Print("\n## lines\n\n| Store | Key | Waiting | Grants | CPU a grant | Of the row above | Requests a grant | Another key |\n| --- | --- | ---: | ---: | ---: | ---: | ---: | ---: |\n")
	})
	for _, s := range stores {
		for _, shape := range lineShapes {
			if wanted("lines/" + s.name + "/" + shape.name) {
				heading()
				measureShape(s, shape)
			}
		}
	}
}

func measureShape(s store, shape lineShape) {
	var clients servers.Scope
	defer clients.Close()
	spec, m := metered(s.spec.Fresh())
	bystander := spec.Open(&clients)
	hold(&clients, bystander, 1, func(int) string { return "bystander" }) // it must not be lost
	lockers := make([]*locker.Locker, 1000)
	for i := range lockers {
		lockers[i] = spec.Open(&clients, locker.WithLogger(slog.New(slog.DiscardHandler)))
	}
	var before lineCost
	for _, waiting := range []int{10, 100, 1000} {
		cost, growth := measureLine(shape, lockers[:waiting], bystander, m), ""
		if before.cpu > 0 {
			growth = fmt.Sprintf("%.2f×", float64(cost.cpu)/float64(before.cpu))
		}
		fmt.Printf("| %s | %s | %d | %s | %s | %s | %.1f | %s |\n",
			s.name, shape.name, waiting, perSecond(cost.rate), millis(cost.cpu), growth, cost.requests, millis(cost.otherKey))
		before = cost
	}
}

func measureLine(shape lineShape, lockers []*locker.Locker, bystander *locker.Locker, m *meter) lineCost {
	running, stop := context.WithCancel(ctx)
	var callers sync.WaitGroup
	defer callers.Wait()
	defer stop()
	var grants atomic.Int64
	job := func(ctx context.Context) error {
		time.Sleep(rand.N(2*shape.work + 1))
		grants.Add(1)
		return context.Cause(ctx)
	}
	for process, l := range lockers {
		for range shape.callers {
			callers.Go(func() {
				for running.Err() == nil {
					if err := l.Do(running, "line", job, shape.option(process)); running.Err() == nil {
						must(err)
					}
				}
			})
		}
		time.Sleep(time.Millisecond)
	}
	time.Sleep(3 * *runFor)

	var others []time.Duration
	began, cpuBefore, grantsBefore, requestsBefore := time.Now(), machineCPU(), grants.Load(), m.requests.Load()
	for time.Since(began) < 5**runFor {
		asked := time.Now()
		must(bystander.Do(ctx, newKey(), nothing))
		others = append(others, time.Since(asked))
		time.Sleep(50 * time.Millisecond)
	}
	granted := max(grants.Load()-grantsBefore, 1)
	return lineCost{
		rate: float64(granted) / time.Since(began).Seconds(), cpu: (machineCPU() - cpuBefore) / time.Duration(granted),
		requests: float64(m.requests.Load()-requestsBefore) / float64(granted), otherKey: quantile(others, 0.5),
	}
}

// machineCPU returns how long all the cores have been busy. It needs Linux.
func machineCPU() (busy time.Duration) {
	stat, err := os.ReadFile("/proc/stat")
	must(err)
	fields := strings.Fields(string(stat))
	for _, i := range []int{1, 2, 3, 6, 7} { // user, nice, system and the two kinds of interrupt
		hundredths, err := strconv.Atoi(fields[i])
		must(err)
		busy += time.Duration(hundredths) * 10 * time.Millisecond
	}
	return busy
}
