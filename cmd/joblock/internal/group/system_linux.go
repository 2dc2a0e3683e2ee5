package group

import "golang.org/x/sys/unix"

// self still names this program after an upgrade has replaced its file. It also
// gives the watchdog another name, so that killing joblock by name spares it.
func self() (string, error) { return "/proc/self/exe", nil }

// adoptOrphans makes this process the one to reap the command's orphans. Left
// to a container's first process, they may stay in the group as zombies for ever.
func adoptOrphans() error { return unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) }
