//go:build linux || darwin

package group

import (
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A terminal is this process's controlling terminal. Only its foreground group
// may read it, so the command's group borrows that place.
type terminal struct {
	fd     int  // -1 if there is none, and then every call on it fails
	wanted bool // by the command
}

// openTerminal takes a command in a pipeline not to want the terminal until it
// shows otherwise: a pager beside it may be using it.
func openTerminal() *terminal {
	fd, err := unix.Open("/dev/tty", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return &terminal{fd: -1}
	}
	return &terminal{fd: fd, wanted: foreground(0) != 0 && foreground(1) != 0}
}

// foreground returns the zero id unless fd is the controlling terminal.
func foreground(fd int) id {
	group, err := unix.IoctlGetInt(fd, unix.TIOCGPGRP)
	if err != nil {
		return 0
	}
	return id(group)
}

func ownGroup() id { return id(syscall.Getpgrp()) }

func (t *terminal) lendable() bool { return t.wanted && foreground(t.fd) == ownGroup() }

// lend reports whether g got the terminal.
func (t *terminal) lend(g id) bool {
	return t.lendable() && unix.IoctlSetPointerInt(t.fd, unix.TIOCSPGRP, int(g)) == nil
}

// reclaim reports whether g had the terminal.
func (t *terminal) reclaim(g id) bool {
	return foreground(t.fd) == g && unix.IoctlSetPointerInt(t.fd, unix.TIOCSPGRP, int(ownGroup())) == nil
}

func (t *terminal) close() {
	if t.fd >= 0 {
		_ = unix.Close(t.fd)
	}
}

// Interrupt ends this process by SIGINT, for a shell leaves a loop only if its
// child dies that way. With wholeGroup, a calling script gets the signal too.
// It returns if the signal is ignored.
func Interrupt(wholeGroup bool) {
	signal.Reset(syscall.SIGINT)
	if signal.Ignored(syscall.SIGINT) {
		return
	}
	target := syscall.Getpid()
	if wholeGroup {
		target = 0
	}
	_ = syscall.Kill(target, syscall.SIGINT)
	time.Sleep(time.Second) // another thread may be the one to take it
}
