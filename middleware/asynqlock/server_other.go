//go:build !unix

package asynqlock

import "os"

var stopSignals []os.Signal
