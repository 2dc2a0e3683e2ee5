//go:build linux || darwin

package group

import (
	"errors"
	"syscall"
)

// An id names a process group. The zero id is none.
type id int

func (g id) signal(sig syscall.Signal) {
	if g > 0 {
		_ = syscall.Kill(-int(g), sig) // it may be empty already
	}
}

func (g id) empty() bool { return errors.Is(syscall.Kill(-int(g), 0), syscall.ESRCH) }

// A process is one entry of the system's process table.
type process struct {
	pid, parent int
	group       id
	started     int64 // tells it from a later process with the same pid
}

// A tree is the command's process group and all that descends from it. Programs
// such as timeout and su move their children to another group.
type tree struct {
	group id
	// adopts reports whether a process belongs to the tree although its parent does not.
	adopts func(process) bool
}

// outsiders returns the tree's processes that are not in its group.
func (t tree) outsiders() (found []process) {
	if t.group == 0 {
		return nil
	}
	var toVisit []process
	children := map[int][]process{}
	for _, p := range processes() {
		if p.group == t.group || t.adopts(p) {
			toVisit = append(toVisit, p)
		} else {
			children[p.parent] = append(children[p.parent], p)
		}
	}
	for len(toVisit) > 0 {
		p := toVisit[0]
		toVisit = append(toVisit[1:], children[p.pid]...)
		if p.group != t.group {
			found = append(found, p)
		}
	}
	return found
}

// signal sends sig to the group and to these outsiders. They must be found
// beforehand, since a parent that dies no longer leads to its children.
func (t tree) signal(sig syscall.Signal, outsiders []process) {
	t.group.signal(sig)
	for _, p := range outsiders {
		_ = syscall.Kill(p.pid, sig) // it may be gone already
	}
}

// freeze stops the whole tree, and returns the outsiders. It looks again until it
// finds no new one, since each can start another until it is stopped.
func (t tree) freeze() (frozen []process) {
	t.group.signal(syscall.SIGSTOP)
	seen := map[int]bool{}
	for {
		before := len(frozen)
		for _, p := range t.outsiders() {
			if !seen[p.pid] && syscall.Kill(p.pid, syscall.SIGSTOP) == nil {
				frozen = append(frozen, p)
			}
			seen[p.pid] = true
		}
		if len(frozen) == before {
			return frozen
		}
	}
}

func (t tree) kill() { t.signal(syscall.SIGKILL, t.freeze()) }
