//go:build !linux && !darwin

package group

import (
	"errors"
	"os"
)

// Supported reports whether [Run] works on this system.
const Supported = false

// Intercept does nothing on this system.
func Intercept() {}

// Run fails on this system.
func Run(Command, <-chan os.Signal) (Exit, error) { return Exit{}, errors.ErrUnsupported }

// Interrupt does nothing on this system.
func Interrupt(bool) {}
