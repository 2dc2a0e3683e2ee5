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
// of a word and a number from a pipe, which closes when its parent dies.
const (
	watchdogName = "lease-watchdog"

	orderWatch = "watch" // this process group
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
	_, _ = fmt.Fprintln(w.pipe, orderAllow, int64(d))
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
		word   string
		number int64
	}
	orders := make(chan order)
	go func() {
		defer close(orders)
		for {
			var o order
			if _, err := fmt.Fscanln(os.Stdin, &o.word, &o.number); err != nil {
				return
			}
			orders <- o
		}
	}()

	var group id
	var overdue <-chan time.Time
	for frozen := false; ; {
		select {
		case <-overdue:
			frozen = true
		case o, parentLives := <-orders:
			switch {
			case !parentLives:
				group.signal(syscall.SIGKILL)
				return
			case o.word == orderWatch:
				group = id(o.number)
			default:
				if frozen {
					group.signal(syscall.SIGCONT)
				}
				frozen, overdue = false, time.After(time.Duration(o.number))
			}
		}
		if frozen {
			group.signal(syscall.SIGSTOP)
		}
	}
}
