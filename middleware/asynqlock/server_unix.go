//go:build unix

package asynqlock

import (
	"os"
	"syscall"
)

var stopSignals = []os.Signal{syscall.SIGTSTP}
