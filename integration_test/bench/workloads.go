package main

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/integration_test/setups"
)

// One operation of a workload is a blocking lock and its unlock.
type workload struct {
	name              string
	nodes, goroutines int           // goroutines on each node
	keys              int           // 0 is a new key each time; several are drawn by Zipf's law
	pad               int           // bytes added to each key
	work              time.Duration // inside the lock
	handOff           bool
	processes         bool // each node is a process of the operating system
}

var standard = []workload{
	{name: "solo", nodes: 1, goroutines: 1},
	{name: "spread", nodes: 1, goroutines: 64},
	{name: "hot", nodes: 4, goroutines: 12, keys: 1},
	{name: "hand-off", nodes: 2, handOff: true},
	{name: "turns", nodes: 16, goroutines: 1, keys: 1, work: time.Millisecond, processes: true},
}

var shapes = []workload{
	{name: "hot-1ms", nodes: 4, goroutines: 12, keys: 1, work: time.Millisecond},
	{name: "long-keys", nodes: 1, goroutines: 64, pad: 980},
	{name: "skewed", nodes: 4, goroutines: 16, keys: 1000},
	{name: "2-goroutines", nodes: 1, goroutines: 2},
	{name: "1000-goroutines", nodes: 1, goroutines: 1000},
	{name: "16-nodes", nodes: 16, goroutines: 4},
	{name: "16-nodes-hot", nodes: 16, goroutines: 3, keys: 1},
	{name: "2-nodes-hot", nodes: 2, goroutines: 1, keys: 1},
}

// A sample is the result of one run.
type sample struct {
	rate     float64 // operations a second; for hand-off, the inverse of the median
	p99      time.Duration
	fairness float64 // Jain's index over the goroutines
}

var lastKey atomic.Int64

func newKey() string { return "job:" + strconv.FormatInt(lastKey.Add(1), 10) }

// prepare opens the workload's nodes, and returns a function that runs it for a time.
func (w workload) prepare(tb servers.TB, l lock, spec setups.Spec) (run func(time.Duration) sample) {
	if w.processes {
		processes := make([]process, w.nodes)
		for i := range processes {
			processes[i] = startProcess(tb, l, spec)
		}
		return func(d time.Duration) sample { return w.runInProcesses(processes, d) }
	}
	nodes := make([]node, w.nodes)
	for i := range nodes {
		nodes[i] = l.open(tb, spec)
	}
	return func(d time.Duration) sample { return w.run(nodes, d) }
}

func (w workload) run(nodes []node, d time.Duration) sample {
	if w.handOff {
		return handOff(nodes[0], nodes[1], d)
	}
	inside := make([]atomic.Int32, w.keys)
	pad, prefix := strings.Repeat("x", w.pad), newKey()+":"
	waits := make([][]time.Duration, w.nodes*w.goroutines)
	counts := make([]float64, len(waits))
	end := time.Now().Add(d)

	var goroutines sync.WaitGroup
	for g := range waits {
		goroutines.Go(func() {
			zipf := rand.NewZipf(rand.New(rand.NewPCG(uint64(g), 0)), 1.1, 1, uint64(max(w.keys-1, 0)))
			for asked := time.Now(); asked.Before(end); {
				var key string
				holders := &atomic.Int32{}
				if w.keys == 0 {
					key = newKey() + pad
				} else {
					i := zipf.Uint64()
					key, holders = prefix+strconv.FormatUint(i, 10), &inside[i]
				}
				unlock, err := nodes[g%w.nodes](key)
				must(err)
				waits[g] = append(waits[g], time.Since(asked))
				if holders.Add(1) != 1 {
					all.Fatalf("two holders of one key")
				}
				if w.work > 0 {
					time.Sleep(w.work)
				}
				holders.Add(-1)
				must(unlock())
				if asked = time.Now(); asked.Before(end) {
					counts[g]++
				}
			}
		})
	}
	goroutines.Wait()
	return newSample(counts, slices.Concat(waits...), d)
}

// newSample takes the number of operations that each caller has done in d.
func newSample(counts []float64, waits []time.Duration, d time.Duration) sample {
	var sum, squares float64
	for _, n := range counts {
		sum, squares = sum+n, squares+n*n
	}
	return sample{rate: sum / d.Seconds(), p99: quantile(waits, 0.99), fairness: sum * sum / (squares * float64(len(counts)))}
}

// handOff times from one node's call to unlock until the other's waiter runs.
// The waiter has waited a random time, so that no poll is in step with it.
func handOff(a, b node, d time.Duration) sample {
	var times []time.Duration
	key := newKey()
	for end := time.Now().Add(d); time.Now().Before(end); a, b = b, a {
		unlock, err := a(key)
		must(err)
		entered := make(chan time.Time)
		go func() {
			unlock, err := b(key)
			now := time.Now()
			must(err)
			must(unlock())
			entered <- now
		}()
		time.Sleep(15*time.Millisecond + rand.N(peerPoll))
		released := time.Now()
		must(unlock())
		took := (<-entered).Sub(released)
		if took < 0 {
			all.Fatalf("two holders of one key")
		}
		times = append(times, took)
	}
	return sample{rate: 1 / quantile(times, 0.5).Seconds(), p99: quantile(times, 0.99)}
}

func quantile[T ~int64 | ~float64](values []T, q float64) T {
	slices.Sort(values)
	return values[min(int(q*float64(len(values))), len(values)-1)]
}
