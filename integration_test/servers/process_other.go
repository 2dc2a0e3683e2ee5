//go:build !linux

package servers

import "syscall"

// Only Linux can tie a child's life to its parent's.
func dieWithParent(*syscall.SysProcAttr) {}

// Elsewhere than on Linux, a process may run on for an instant after Pause returns.
func awaitFrozen(int) error { return nil }
