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
	// waitTimeout bounds each wait for something that must happen. It leaves room
	// for Redis's pause and for a busy machine; the summary has the real times.
	waitTimeout = 40 * time.Second
)

// A trial is one set-up with its workers, their ledger and their history.
type trial struct {
	t           *testing.T
	setup       setup
	workers     []*worker
	ledger      ledger
	history     *history
	injections  []injection
	findings    findings
	meantToFail check // one that is meant to fail, and so is not waited for as long
}

// A worker is a worker process as its trial sees it.
type worker struct {
	*servers.Process
	t       *testing.T
	index   int
	network *servers.Network
}

// newTrial starts workers with this configuration, filling in what is the trial's to
// know, and returns once they are all at work.
func newTrial(t *testing.T, s setup, ledgers *servers.MySQL, workers int, o workerConfig) *trial {
	o.Ledger, o.TTL = setups.OfMySQL(t, ledgers), s.ttl
	o.TickZero = time.Now().Truncate(time.Second)
	a := &trial{t: t, setup: s, ledger: ledger{o.Ledger.Gorm(t)}, history: newHistory(t)}
	a.ledger.create(t)
	for i := range workers {
		a.workers = append(a.workers, a.startWorker(i, o))
	}
	t.Cleanup(func() {
		if t.Failed() {
			a.logEvidence()
		}
	})
	require.NoError(t, a.await(waitTimeout, func() error { return a.servedSince(0) }), "before any fault")
	return a
}

func (a *trial) startWorker(index int, o workerConfig) *worker {
	program, err := os.Executable()
	require.NoError(a.t, err)
	w := &worker{t: a.t, index: index, network: servers.NewNetwork(a.t)}
	o.Worker, o.Store = index, a.setup.spec.Through(w.network)
	w.Process = servers.StartProcess(a.t, fmt.Sprint("worker ", index), func() *exec.Cmd {
		o.Journal, o.FirstID = a.history.newLife(index)
		text, err := json.Marshal(o)
		require.NoError(a.t, err)
		cmd := exec.Command(program)
		// A race is otherwise reported only by the exit status, which SIGKILL hides.
		cmd.Env = append(os.Environ(), configVariable+"="+string(text), "GORACE=halt_on_error=1")
		return cmd
	}, nil)
	return w
}

func (w *worker) requireAlive() {
	require.True(w.t, w.Running(), "worker %d has died by itself", w.index)
}

// runRound injects a round's faults side by side, and waits until work has resumed.
// It reports whether it has.
func (a *trial) runRound(round []injection) bool {
	var striking sync.WaitGroup
	for i := range round {
		striking.Go(func() { a.inject(&round[i]) })
	}
	striking.Wait()
	healed := now()
	resumed := !a.t.Failed() && a.expect(workResumes, func() error { return a.servedSince(healed) })
	for _, b := range round {
		b.recovery = now().since(healed)
		a.injections = append(a.injections, b)
	}
	a.setup.waitHealthy()
	return resumed
}

func (a *trial) inject(b *injection) {
	time.Sleep(b.delay)
	if began := now(); b.aimed {
		// The round's other injection may keep the key from the victim. Then it is struck as it waits.
		for now().since(began) < a.setup.ttl && a.history.progresses()[b.victim.index].served[ledgerKey] < began {
			time.Sleep(5 * time.Millisecond)
		}
	}
	b.struck = now()
	b.apply(b.victim, b.span)
	b.healed = now()
}

// cutOffHolder is a round that leaves a holder without its store for longer than its lease.
func (a *trial) cutOffHolder() []injection {
	return []injection{{fault: cutOff, victim: a.workers[0], aimed: true, span: a.setup.freedWithin() + a.setup.ttl/2, long: true}}
}

func (a *trial) servedSince(then instant) error {
	for i, s := range a.history.progresses()[:len(a.workers)] {
		for k, at := range s.served {
			if at <= then {
				return fmt.Errorf("worker %d has not been served on the key %v since %v", i, key(k), then)
			}
		}
	}
	return nil
}

// await polls until unmet returns nil, or returns its last error.
func (a *trial) await(within time.Duration, unmet func() error) error {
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
func (a *trial) expect(c check, unmet func() error) bool {
	within := waitTimeout
	if c == a.meantToFail {
		within = 2 * a.setup.ttl
	}
	err := a.await(within, unmet)
	if err != nil {
		a.findings.add(c, "after %v: %v", within, err)
	}
	return err == nil
}

// moveOn tells the workers to go on to their next stage, and expects them to reach want.
func (a *trial) moveOn(want stage, c check) bool {
	for _, w := range a.workers {
		require.NoError(a.t, syscall.Kill(w.PID(), nextStage))
	}
	return a.expect(c, func() error {
		for i, s := range a.history.progresses()[:len(a.workers)] {
			if s.stage < want {
				return fmt.Errorf("worker %d has not wound down; its log may say why", i)
			}
		}
		return nil
	})
}

// finish winds the workers down, and checks what they leave and all that they
// did. If thorough, it waits for what a store keeps for a minute on purpose.
func (a *trial) finish(thorough bool) {
	if a.moveOn(resting, workResumes) {
		a.expect(storeIsClean, func() error { return a.setup.noLeases(a.t) })
		a.expect(storeIsClean, a.setup.noWatches)
		if a.moveOn(closed, goroutinesEnd) {
			a.expect(socketsClose, a.noSockets)
			if thorough {
				time.Sleep(a.setup.keepsFor)
			}
			a.expect(storeIsClean, func() error { return a.setup.swept(a.t, thorough) })
		}
	}
	for _, w := range a.workers {
		w.Kill()
	}
	events := a.history.snapshot()
	a.findings.checkHistory(events, a.injections)
	a.findings.checkLedger(events, a.ledger.rows(a.t))
}

// noSockets asks the kernel. A worker's Network would also count connections
// that the worker has closed and a server has not.
func (a *trial) noSockets() error {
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

func (a *trial) logEvidence() {
	var text strings.Builder
	for _, b := range a.injections {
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
