//go:build linux || darwin

package group

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/joblock/joblock/locker"
)

// The times from SIGTERM to SIGKILL, as divisors of the lease time.
const (
	graceIfLost = 10 // half of the notice that a holder is promised
	// A revocation comes with a renewal. That is good for this long even if the
	// store goes away at once, of which an ended lease is told nothing.
	graceIfRevoked = 3
	graceIfLive    = 1
)

const (
	lingerPoll   = 25 * time.Millisecond // a process that is not our child ends without a signal to us
	passOnTime   = 3 * time.Second       // su gives its child two
	lingerNotice = time.Second
	// suspendDelay outlasts the delivery of a stop signal to this process, so a
	// timer that long fires once it has been continued, or was never stopped.
	suspendDelay = 100 * time.Millisecond
)

// A run is one command under supervision. Its loop never writes to a standard
// stream, since a full pipe there must not delay a kill.
type run struct {
	Command
	tree
	watchdog *watchdog
	tty      *terminal
	// unrelated are the children that this process had before the command: the
	// watchdog, and any that a shell started before it became this program.
	unrelated map[int]bool

	exit   Exit
	exited bool // the command itself; its group may run on
	err    error
	killAt time.Time      // zero until the command has a time limit for stopping
	asked  syscall.Signal // the last that asked it to stop
	untold map[id]bool    // the other groups that are yet to get that signal

	killTimer, tellAll, resume, poll, lingering <-chan time.Time
}

// Run runs c, passes signals on to it, and returns when its process group is
// empty. stop is from [NotifyStop]. If the lease ends, the command gets SIGTERM
// and then SIGKILL; Run leaves it to the caller to report that. Once the command
// has been asked to stop, Run waits for its other descendants too.
func Run(c Command, stop <-chan os.Signal) (Exit, error) {
	program, err := self()
	if err = errors.Join(err, adoptOrphans()); err != nil {
		return Exit{}, fmt.Errorf("prepare to run the command: %w", err)
	}
	children, others := make(chan os.Signal, 1), make(chan os.Signal, 8)
	signal.Notify(children, syscall.SIGCHLD)
	signal.Notify(others, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGWINCH)
	defer signal.Stop(children)
	defer signal.Stop(others)

	r := &run{Command: c, tty: openTerminal()}
	defer r.tty.close()
	if r.watchdog, err = startWatchdog(program); err != nil {
		return Exit{}, fmt.Errorf("start the watchdog: %w", err)
	}
	defer r.watchdog.dismiss()
	r.noteUnrelatedChildren()
	if !r.vouch() {
		return Exit{}, c.Lease.Err()
	}
	var report *os.File
	if r.group, report, err = launch(program, c, r.watchdog, r.tty); err != nil {
		return Exit{}, fmt.Errorf("start the command: %w", err)
	}
	// Only now, or the command would inherit it: taking the terminal back raises
	// SIGTTOU, and a note to a closed standard error SIGPIPE.
	signal.Ignore(syscall.SIGTTOU, syscall.SIGPIPE)
	r.supervise(stop, others, children)
	return r.exit, cmp.Or(launchError(c.Path, report), r.err)
}

func (r *run) noteUnrelatedChildren() {
	self := os.Getpid()
	r.unrelated = map[int]bool{}
	for _, p := range processes() {
		if p.parent == self {
			r.unrelated[p.pid] = true
		}
	}
	r.adopts = func(p process) bool { return p.parent == self && !r.unrelated[p.pid] }
}

// anyLeft reports whether there is a process to wait for. What has left the group
// counts only if the command is being stopped; otherwise it is meant as a daemon.
func (r *run) anyLeft() bool {
	isStopping := r.exit.Interrupted || !r.killAt.IsZero()
	return !r.group.empty() || isStopping && len(r.outsiders()) > 0
}

// askToStop signals the group at once. Many programs take a second signal for "quit
// now", so another group gets it only once its parent can no longer pass it on, or
// has had the time to.
func (r *run) askToStop(sig syscall.Signal) {
	outsiders := r.outsiders()
	r.watchdog.adopt(outsiders) // it could not find them once they are orphans
	r.asked, r.untold, r.tellAll = sig, map[id]bool{}, time.After(passOnTime)
	for _, p := range outsiders {
		r.untold[p.group] = p.group != ownGroup()
	}
	r.group.signal(sig)
	r.tellOutsiders(r.adopts)
}

func (r *run) tellOutsiders(isDue func(process) bool) {
	if len(r.untold) == 0 {
		return
	}
	for _, p := range r.outsiders() {
		if r.untold[p.group] && isDue(p) {
			delete(r.untold, p.group)
			p.group.signal(r.asked)
		}
	}
}

func (r *run) supervise(stop, others, children <-chan os.Signal) {
	var notes sync.WaitGroup
	defer notes.Wait()
	var timeout <-chan time.Time
	if r.Timeout > 0 {
		timeout = time.After(r.Timeout)
	}
	ended, beat := r.Lease.Context().Done(), time.After(r.TTL()/20)
	for !r.exited || r.anyLeft() {
		select {
		case <-children:
			r.reap()
			r.tellOutsiders(r.adopts)
		case <-r.tellAll:
			r.tellOutsiders(func(process) bool { return true })
		case <-beat:
			r.vouch()
			beat = time.After(r.TTL() / 20)
		case <-ended:
			ended = nil
			if errors.Is(r.Lease.Err(), locker.ErrRevoked) {
				r.terminate(graceIfRevoked)
			} else {
				r.terminate(graceIfLost)
			}
		case <-timeout:
			r.err = ErrTimedOut
			r.terminate(graceIfLive)
		case <-r.killTimer:
			r.kill()
			r.killTimer = time.After(lingerPoll)
		case sig := <-stop:
			r.exit.Interrupted = true
			r.askToStop(sig.(syscall.Signal))
			if r.exited {
				r.terminate(graceIfLive)
			}
		case sig := <-others:
			r.group.signal(sig.(syscall.Signal))
		case <-r.resume:
			if r.vouch() {
				r.tty.lend(r.group)
				r.group.signal(syscall.SIGCONT)
			}
		case <-r.poll:
			r.poll = time.After(lingerPoll)
		case <-r.lingering:
			notes.Go(r.Lingering)
		}
	}
}

// vouch tells the watchdog if the group may run on, and reports whether it may.
// A group that was frozen along with this process is thus never thawed if the
// lease has been lost meanwhile.
func (r *run) vouch() bool {
	err := r.Lease.Err()
	if err != nil && (!errors.Is(err, locker.ErrRevoked) || !time.Now().Before(r.killAt)) {
		return false
	}
	r.watchdog.allow(r.TTL() / 5)
	return true
}

// terminate sends SIGTERM once, and can only bring SIGKILL forward.
func (r *run) terminate(divisor time.Duration) {
	grace := r.TTL() / divisor
	if !r.killAt.IsZero() && time.Until(r.killAt) < grace {
		return
	}
	if r.killAt.IsZero() && r.asked != syscall.SIGTERM {
		r.askToStop(syscall.SIGTERM)
	}
	r.tellAll = time.After(min(passOnTime, grace/3))
	r.killAt, r.killTimer = time.Now().Add(grace), time.After(grace)
}

func (r *run) reap() {
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG|syscall.WUNTRACED, nil)
		if err != nil || pid == 0 {
			return
		}
		gone := status.Exited() || status.Signaled()
		if gone {
			delete(r.unrelated, pid)
		}
		switch {
		case pid == r.watchdog.pid && gone:
			r.watchdog.pid, r.err = 0, errors.New("the watchdog died, so the command was stopped")
			r.terminate(graceIfLive)
		case id(pid) == r.group && gone:
			r.commandExited(status)
		case id(pid) == r.group:
			r.commandStopped(status.StopSignal())
		}
	}
}

func (r *run) commandExited(status syscall.WaitStatus) {
	r.exited, r.exit.Code = true, status.ExitStatus()
	if status.Signaled() {
		r.exit.Signal, r.exit.Code = status.Signal(), 128+int(status.Signal())
	}
	if r.tty.reclaim(r.group) && r.exit.Signal == syscall.SIGINT && !r.exit.Interrupted {
		r.exit.Interrupted, r.exit.ByKeyboard = true, true
	}
	r.poll, r.lingering = time.After(lingerPoll), time.After(lingerNotice)
	if r.exit.Interrupted && r.anyLeft() { // a shell's background jobs ignore SIGINT
		r.terminate(graceIfLive)
	}
}

// commandStopped does for the command what a shell's job control would.
func (r *run) commandStopped(sig syscall.Signal) {
	needsTerminal := sig == syscall.SIGTTIN || sig == syscall.SIGTTOU
	if r.tty.fd < 0 || !needsTerminal && sig != syscall.SIGTSTP {
		return
	}
	r.tty.wanted = r.tty.wanted || needsTerminal
	if needsTerminal && r.tty.lend(r.group) {
		r.resume = time.After(0)
		return
	}
	r.tty.reclaim(r.group)
	ownGroup().signal(syscall.SIGTSTP)
	r.resume = time.After(suspendDelay)
}
