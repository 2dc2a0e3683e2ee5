package main

import (
	"context"
	"fmt"
	"net"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/integration_test/setups"
	"github.com/joblock/joblock/locker"
)

// A meter counts what a client does on the wire.
type meter struct{ open, requests, bytes atomic.Int64 }

type meteredConn struct {
	net.Conn
	meter  *meter
	closed sync.Once
}

func metered(spec setups.Spec) (setups.Spec, *meter) {
	m := &meter{}
	spec.Dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := (&net.Dialer{}).DialContext(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		m.open.Add(1)
		return &meteredConn{Conn: conn, meter: m}, nil
	}
	return spec, m
}

func (c *meteredConn) Write(p []byte) (int, error) {
	c.meter.requests.Add(1)
	c.meter.bytes.Add(int64(len(p)))
	return c.Conn.Write(p)
}

func (c *meteredConn) Close() error {
	c.closed.Do(func() { c.meter.open.Add(-1) })
	return c.Conn.Close()
}

// watch describes the traffic of the next d.
func (m *meter) watch(d time.Duration) string {
	requests, bytes := m.requests.Load(), m.bytes.Load()
	time.Sleep(d)
	return fmt.Sprintf("%d connections, %.1f writes and %s KiB sent a second", m.open.Load(),
		float64(m.requests.Load()-requests)/d.Seconds(), count(float64(m.bytes.Load()-bytes)/1024/d.Seconds()))
}

func heap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

func measureGrowth(stores []store) {
	heading := sync.OnceFunc(func() { fmt.Print("\n## growth\n\n| Store | Load | Result |\n| --- | --- | --- |\n") })
	numbered := func(i int) string { return "customer:" + strconv.Itoa(i) }
	for _, s := range stores {
		for _, g := range []struct {
			name    string
			measure func(servers.TB, store) string
		}{
			{"1,000 leases", func(tb servers.TB, s store) string { return manyLeases(tb, s, 1000, 1) }},
			{"10,000 leases", func(tb servers.TB, s store) string { return manyLeases(tb, s, 10_000, 10) }},
			{"10,000 waiters on one key", func(tb servers.TB, s store) string { return manyWaiters(tb, s, 10_000, 1, numbered) }},
			{"1,000 waiters on 1,000 keys", func(tb servers.TB, s store) string { return manyWaiters(tb, s, 1000, 1000, numbered) }},
			{"10,000 waiters on 10,000 keys", func(tb servers.TB, s store) string { return manyWaiters(tb, s, 10_000, 10_000, numbered) }},
			{"1,000,000 distinct keys", manyKeys},
		} {
			if wanted("growth/" + s.name + "/" + g.name) {
				heading()
				var clients servers.Scope
				s.spec = s.spec.Fresh()
				fmt.Printf("| %s | %s | %s |\n", s.name, g.name, g.measure(&clients, s))
				clients.Close()
			}
		}
	}
}

// manyLeases ends the program, when it unlocks, if any lease was lost.
func manyLeases(tb servers.TB, s store, n, leaseTimes int) string {
	spec, m := metered(s.spec)
	l := spec.Open(tb)
	must(l.Do(ctx, "warm-up", nothing))
	before, goroutines := heap(), runtime.NumGoroutine()
	for _, lease := range hold(tb, l, n, func(int) string { return newKey() }) {
		lease.Context() // a job would have one
	}
	held := time.Duration(leaseTimes) * l.TTL()
	traffic := m.watch(held)
	return fmt.Sprintf("held %v; %s bytes each, %+d goroutines; %s", held, count((heap()-before)/float64(n)), runtime.NumGoroutine()-goroutines, traffic)
}

func manyWaiters(tb servers.TB, s store, n, keys int, key func(int) string) string {
	spec, m := metered(s.spec)
	l, holder := spec.Open(tb), s.spec.Open(tb)
	leases := hold(tb, holder, keys, key)
	var waiters sync.WaitGroup
	for i := range n {
		waiters.Go(func() { must(l.Do(ctx, key(i%keys), nothing)) })
	}
	time.Sleep(locker.DefaultTTL / 2)
	traffic := m.watch(locker.DefaultTTL)
	released := time.Now()
	inParallel(keys, func(i int) error { return leases[i].Unlock() })
	waiters.Wait()
	return fmt.Sprintf("%s; all served in %.2f s", traffic, time.Since(released).Seconds())
}

func manyKeys(tb servers.TB, s store) string {
	const n = 1_000_000
	l := s.spec.Open(tb)
	use := func(keys int) float64 {
		began := time.Now()
		inParallel(keys, func(int) error { return l.Do(ctx, newKey(), nothing) })
		return time.Since(began).Seconds()
	}
	heapBefore, sizeBefore := heap(), s.size(s.spec)
	tenth := use(n / 10)
	whole := tenth + use(n-n/10)
	done := time.Now()
	for s.size(s.spec) > sizeBefore && time.Since(done) < 5*time.Minute {
		time.Sleep(time.Second)
	}
	return fmt.Sprintf("first tenth %.1f s, all %.1f s; %.0f s later, store %+d entries, heap %+.0f KiB",
		tenth, whole, time.Since(done).Seconds(), s.size(s.spec)-sizeBefore, (heap()-heapBefore)/1024)
}
