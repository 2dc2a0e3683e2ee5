package main

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"slices"
	"time"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/integration_test/setups"
)

// nodeEnv makes this program one node of a workload. Its value is a nodeSpec.
const nodeEnv = "JOBLOCK_BENCH_NODE"

type nodeSpec struct {
	Lock  string
	Store setups.Spec
}

// An order has a node take a key again and again between two times.
type order struct {
	Key        string
	Begin, End time.Time
	Work       time.Duration
}

// A turn is one operation. Its times are by the wall clock, which the processes share.
type turn struct{ Asked, Entered, Left time.Time }

// A process is a node in a process of its own.
type process struct {
	orders *json.Encoder
	turns  *json.Decoder
}

func startProcess(tb servers.TB, l lock, spec setups.Spec) process {
	self, err := os.Executable()
	must(err)
	setting, err := json.Marshal(nodeSpec{l.name, spec})
	must(err)
	cmd := exec.Command(self)
	cmd.Env, cmd.Stderr = append(os.Environ(), nodeEnv+"="+string(setting)), os.Stderr
	stdin, err := cmd.StdinPipe()
	must(err)
	stdout, err := cmd.StdoutPipe()
	must(err)
	must(cmd.Start())
	tb.Cleanup(func() { must(errors.Join(stdin.Close(), cmd.Wait())) })

	p := process{json.NewEncoder(stdin), json.NewDecoder(stdout)}
	must(p.orders.Encode(order{}))
	p.readTurns() // it is ready
	return p
}

func (p process) readTurns() (turns []turn) {
	must(p.turns.Decode(&turns))
	return turns
}

// serveOrders is the whole life of a node's process.
func serveOrders(setting string) {
	var spec nodeSpec
	must(json.Unmarshal([]byte(setting), &spec))
	locks := slices.Concat([]lock{joblock}, redisPeers, mysqlPeers, zkPeers)
	take := locks[slices.IndexFunc(locks, func(l lock) bool { return l.name == spec.Lock })].open(&all, spec.Store)

	orders, results := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for {
		var o order
		err := orders.Decode(&o)
		if errors.Is(err, io.EOF) {
			return
		}
		must(err)
		time.Sleep(time.Until(o.Begin))
		var turns []turn
		for asked := time.Now(); asked.Before(o.End); asked = time.Now() {
			unlock, err := take(o.Key)
			must(err)
			entered := time.Now()
			time.Sleep(o.Work)
			turns = append(turns, turn{asked, entered, time.Now()})
			must(unlock())
		}
		time.Sleep(time.Until(o.End.Add(100 * time.Millisecond))) // so that reporting holds up no other node
		must(results.Encode(turns))
	}
}

func (w workload) runInProcesses(processes []process, d time.Duration) sample {
	begin := time.Now().Add(50 * time.Millisecond)
	o := order{Key: newKey(), Begin: begin, End: begin.Add(d), Work: w.work}
	for _, p := range processes {
		must(p.orders.Encode(o))
	}
	var allTurns []turn
	var waits []time.Duration
	counts := make([]float64, len(processes))
	for i, p := range processes {
		for _, t := range p.readTurns() {
			allTurns, waits = append(allTurns, t), append(waits, t.Entered.Sub(t.Asked))
			if t.Left.Before(o.End) {
				counts[i]++
			}
		}
	}

	slices.SortFunc(allTurns, func(a, b turn) int { return a.Entered.Compare(b.Entered) })
	for i, t := range allTurns[1:] {
		if t.Entered.Before(allTurns[i].Left) {
			all.Fatalf("two holders of one key")
		}
	}
	return newSample(counts, waits, d)
}
