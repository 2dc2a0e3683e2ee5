// Package group runs a command in a process group that does not outlive its
// lease, even if this process is killed or frozen. On Linux, stopping the command
// also reaches its descendants outside the group. A process that this one may not
// signal is beyond its reach.
//
// A program that uses it calls [Intercept] first, and starts no other children.
package group

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// ErrTimedOut means that the command was stopped for exceeding its Timeout.
var ErrTimedOut = errors.New("the command ran for too long")

// A Lease is the command's right to run. After Err has returned nil, nobody
// else gets that right for a fifth of the lease time.
type Lease interface {
	Err() error
	Context() context.Context
}

// A Command is a program to run. It inherits this process's open files.
type Command struct {
	Path      string
	Args, Env []string // Args begins with the program's name
	Lease     Lease
	TTL       func() time.Duration // the lease time
	Timeout   time.Duration        // zero is none
	// Lingering is called, on a goroutine of its own, if the command has been
	// gone for a while and others in its group run on.
	Lingering func()
}

// An Exit is how a command ended.
type Exit struct {
	Code        int            // as a shell reports it
	Signal      syscall.Signal // that killed it, or 0
	Interrupted bool           // someone asked it to stop, through this process or the terminal
	ByKeyboard  bool           // its Ctrl-C did not reach this process's own group
}

// stopSignals ask a program to end.
var stopSignals = []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT}

// NotifyStop returns a channel of the signals that ask this process to end. One
// that is ignored, as under nohup, stays so, for the command too.
func NotifyStop() <-chan os.Signal {
	signals := make(chan os.Signal, len(stopSignals))
	for _, sig := range stopSignals {
		if !signal.Ignored(sig) {
			signal.Notify(signals, sig)
		}
	}
	return signals
}
