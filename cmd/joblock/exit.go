package main

import (
	"errors"
	"os"
	"syscall"

	"github.com/joblock/joblock/locker"
)

// The first four are from sysexits.h, and the rest as timeout and shells have them.
const (
	exitUsage     = 64
	exitBroken    = 69
	exitBusy      = 75
	exitLost      = 76
	exitTimedOut  = 124
	exitCannotRun = 126
	exitNotFound  = 127
)

// A failure is an exit status other than 0. Any other error is a usage error.
type failure struct {
	code        int
	err         error // nil if there is nothing to say
	interrupted bool  // by SIGINT
	byKeyboard  bool
}

func (f failure) Error() string {
	if f.err == nil {
		return "the command failed"
	}
	return f.err.Error()
}

// lockFailure gives an error from a Locker its exit status.
func lockFailure(err error) failure {
	switch {
	case errors.Is(err, locker.ErrLost):
		return failure{code: exitLost, err: err}
	case errors.Is(err, locker.ErrBusy):
		return failure{code: exitBusy, err: err}
	}
	return failure{code: exitBroken, err: err}
}

func signalFailure(sig os.Signal) failure {
	return failure{code: 128 + int(sig.(syscall.Signal)), interrupted: sig == os.Interrupt}
}
