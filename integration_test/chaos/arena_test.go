package chaos

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/integration_test/setups"
)

const (
	maxWorkers = 3
	// patience bounds each wait for something that must happen. It leaves room
	// for Redis's pause and for a busy machine; the summary has the real times.
	patience = 40 * time.Second
)

// An arena is one set-up with its workers, their ledger and their history.
type arena struct {
	t       *testing.T
	site    site
	workers []*worker
	ledger  ledger
	history *history
	blows   []blow
	verdict verdict
	doomed  check // one that is meant to fail, and so is not given all the patience
}

// A worker is a worker process as its arena sees it.
type worker struct {
	*servers.Process
	t       *testing.T
	index   int
	network *servers.Network
}

// newArena starts workers with these orders, filling in what is the arena's to
// know, and returns once they are all at work.
func newArena(t *testing.T, s site, ledgers *servers.MySQL, workers int, o orders) *arena {
	o.Ledger, o.TTL = setups.OfMySQL(t, ledgers), s.ttl
	o.TickZero = time.Now().Truncate(time.Second)
	a := &arena{t: t, site: s, ledger: ledger{o.Ledger.Gorm(t)}, history: newHistory(t)}
	a.ledger.create(t)
	for i := range workers {
		a.workers = append(a.workers, a.startWorker(i, o))
	}
	t.Cleanup(func() {
		if t.Failed() {
			a.logEvidence()
		}
	})
	require.NoError(t, a.await(patience, func() error { return a.servedSince(0) }), "before any fault")
	return a
}

func (a *arena) startWorker(index int, o orders) *worker {
	program, err := os.Executable()
	require.NoError(a.t, err)
	w := &worker{t: a.t, index: index, network: servers.NewNetwork(a.t)}
	o.Worker, o.Store = index, a.site.spec.Through(w.network)
	w.Process = servers.StartProcess(a.t, fmt.Sprint("worker ", index), func() *exec.Cmd {
		o.Journal, o.FirstID = a.history.newLife(index)
		text, err := json.Marshal(o)
		require.NoError(a.t, err)
		cmd := exec.Command(program)
		// A race is otherwise reported only by the exit status, which SIGKILL hides.
		cmd.Env = append(os.Environ(), ordersVariable+"="+string(text), "GORACE=halt_on_error=1")
		return cmd
	}, nil)
	return w
}

func (w *worker) requireAlive() {
	require.True(w.t, w.Running(), "worker %d has died by itself", w.index)
}

// play strikes a round's blows side by side, and waits until work has resumed.
// It reports whether it has.
func (a *arena) play(round []blow) bool {
	var striking sync.WaitGroup
	for i := range round {
		striking.Go(func() { a.strike(&round[i]) })
	}
	striking.Wait()
	healed := now()
	resumed := !a.t.Failed() && a.expect(workResumes, func() error { return a.servedSince(healed) })
	for _, b := range round {
		b.recovery = now().since(healed)
		a.blows = append(a.blows, b)
	}
	a.site.waitHealthy()
	return resumed
}

func (a *arena) strike(b *blow) {
	time.Sleep(b.delay)
	if began := now(); b.aimed {
		// The round's other blow may keep the key from the victim. Then it is struck as it waits.
		for now().since(began) < a.site.ttl && a.history.standings()[b.victim.index].served[ledgerKey] < began {
			time.Sleep(5 * time.Millisecond)
		}
	}
	b.struck = now()
	b.inflict(b.victim, b.span)
	b.healed = now()
}

// cutOffHolder is a round that leaves a holder without its store for longer than its lease.
func (a *arena) cutOffHolder() []blow {
	return []blow{{fault: cutOff, victim: a.workers[0], aimed: true, span: a.site.freedWithin() + a.site.ttl/2, long: true}}
}

func (a *arena) servedSince(then instant) error {
	for i, s := range a.history.standings()[:len(a.workers)] {
		for k, at := range s.served {
			if at <= then {
				return fmt.Errorf("worker %d has not been served on the key %v since %v", i, key(k), then)
			}
		}
	}
	return nil
}

// await polls until unmet returns nil, or returns its last error.
func (a *arena) await(within time.Duration, unmet func() error) error {
	for began := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		for _, w := range a.workers {
			w.requireAlive()
		}
		if err := unmet(); err == nil || time.Since(began) > within {
			return err
		}
	}
}

// expect reports whether unmet came to return nil. If not, c is violated.
func (a *arena) expect(c check, unmet func() error) bool {
	within := patience
	if c == a.doomed {
		within = 2 * a.site.ttl
	}
	err := a.await(within, unmet)
	if err != nil {
		a.verdict.add(c, "after %v: %v", within, err)
	}
	return err == nil
}

// moveOn tells the workers to go on to their next stage, and expects them to reach want.
func (a *arena) moveOn(want stage, c check) bool {
	for _, w := range a.workers {
		require.NoError(a.t, syscall.Kill(w.PID(), nextStage))
	}
	return a.expect(c, func() error {
		for i, s := range a.history.standings()[:len(a.workers)] {
			if s.stage < want {
				return fmt.Errorf("worker %d has not wound down; its log may say why", i)
			}
		}
		return nil
	})
}

// finish winds the workers down, and checks what they leave and all that they
// did. If thorough, it waits for what a store keeps for a minute on purpose.
func (a *arena) finish(thorough bool) {
	if a.moveOn(resting, workResumes) {
		a.expect(storeIsClean, func() error { return a.site.noLeases(a.t) })
		a.expect(storeIsClean, a.site.noWatches)
		if a.moveOn(closed, goroutinesEnd) {
			a.expect(socketsClose, a.noSockets)
			if thorough {
				time.Sleep(a.site.keepsFor)
			}
			a.expect(storeIsClean, func() error { return a.site.swept(a.t, thorough) })
		}
	}
	for _, w := range a.workers {
		w.Kill()
	}
	events := a.history.snapshot()
	a.verdict.checkHistory(events, a.blows)
	a.verdict.checkLedger(events, a.ledger.rows(a.t))
}

// noSockets asks the kernel. A worker's Network would also count connections
// that the worker has closed and a server has not.
func (a *arena) noSockets() error {
	for _, w := range a.workers {
		files, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", w.PID()))
		require.NoError(a.t, err)
		require.NotEmpty(a.t, files, "worker %d's open files cannot be seen", w.index)
		for _, file := range files {
			if target, _ := os.Readlink(file); strings.HasPrefix(target, "socket:") {
				return fmt.Errorf("worker %d still has %s", w.index, target)
			}
		}
	}
	return nil
}

func (a *arena) logEvidence() {
	var text strings.Builder
	for _, b := range a.blows {
		fmt.Fprintf(&text, "\n%v to %v: %s", b.struck, b.healed, b.name)
		if b.victim != nil {
			fmt.Fprintf(&text, " (worker %d)", b.victim.index)
		}
	}
	a.t.Logf("the faults, by CLOCK_MONOTONIC, which now reads %v:%s", now(), &text)
	for _, w := range a.workers {
		log := w.Log()
		a.t.Logf("the end of worker %d's log:\n%s", w.index, log[max(0, len(log)-6000):])
	}
}
