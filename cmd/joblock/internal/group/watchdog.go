//go:build linux || darwin

package group

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// The watchdog is this program again, in a session of its own. It reads lines
// of a word and two numbers from a pipe, which closes when its parent dies.
const (
	watchdogName = "lease-watchdog"

	orderWatch = "watch" // this process group
	orderAdopt = "adopt" // the process with this pid and start time
	orderAllow = "allow" // it to run for this many nanoseconds more
)

// A watchdog is the parent's end of one.
type watchdog struct {
	pid  int // 0 once reaped
	pipe *os.File
}

func startWatchdog(program string) (*watchdog, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer func() { _ = r.Close() }()
	pid, err := syscall.ForkExec(program, []string{watchdogName}, &syscall.ProcAttr{
		Env: os.Environ(), Files: []uintptr{r.Fd(), 2, 2}, Sys: &syscall.SysProcAttr{Setsid: true},
	})
	if err != nil {
		_ = w.Close()
		return nil, err
	}
	return &watchdog{pid: pid, pipe: w}, nil
}

// allow lets the group run for d from now. A watchdog that does not read must
// not hold up the caller, and one that has died is noticed when it is reaped.
func (w *watchdog) allow(d time.Duration) {
	_ = w.pipe.SetWriteDeadline(time.Now().Add(d / 10))
	_, _ = fmt.Fprintln(w.pipe, orderAllow, int64(d), 0)
}

// adopt has these processes treated as the group is.
func (w *watchdog) adopt(outsiders []process) {
	_ = w.pipe.SetWriteDeadline(time.Now().Add(lingerPoll))
	for _, p := range outsiders {
		_, _ = fmt.Fprintln(w.pipe, orderAdopt, p.pid, p.started)
	}
}

// dismiss ends the watchdog before its pipe closes, for by then the group's
// number may be another's.
func (w *watchdog) dismiss() {
	if w.pid != 0 {
		_ = syscall.Kill(w.pid, syscall.SIGKILL)
		_, _ = syscall.Wait4(w.pid, nil, 0, nil)
	}
	_ = w.pipe.Close()
}

// watch is the watchdog's main function. A parent that falls silent may only
// be slow, so the group is frozen then, and killed only if the parent is dead.
func watch() {
	// A service manager sends these to every process, and the command may take
	// its time over them.
	signal.Ignore(stopSignals...)

	type order struct {
		word            string
		number, started int64
	}
	orders := make(chan order)
	go func() {
		defer close(orders)
		for {
			var o order
			if _, err := fmt.Fscanln(os.Stdin, &o.word, &o.number, &o.started); err != nil {
				return
			}
			orders <- o
		}
	}()

	adopted := map[int]int64{} // start times, by pid
	command := tree{adopts: func(p process) bool {
		started, found := adopted[p.pid]
		return found && started == p.started
	}}
	// When the parent dies the kernel hangs up a stopped group, and that may orphan the outsiders.
	adopt := func(outsiders []process) {
		for _, p := range outsiders {
			adopted[p.pid] = p.started
		}
	}
	var overdue <-chan time.Time
	for frozen := false; ; {
		select {
		case <-overdue:
			frozen = true
		case o, parentLives := <-orders:
			switch {
			case !parentLives:
				adopt(command.outsiders())
				command.kill()
				return
			case o.word == orderWatch:
				command.group = id(o.number)
			case o.word == orderAdopt:
				adopted[int(o.number)] = o.started
			default:
				if frozen {
					command.signal(syscall.SIGCONT, command.outsiders())
				}
				frozen, overdue = false, time.After(time.Duration(o.number))
			}
		}
		if frozen {
			adopt(command.freeze())
		}
	}
}
