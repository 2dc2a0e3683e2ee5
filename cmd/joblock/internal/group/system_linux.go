package group

import (
	"bytes"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// self still names this program after an upgrade has replaced its file. It also
// gives the watchdog another name, so that killing joblock by name spares it.
func self() (string, error) { return "/proc/self/exe", nil }

// adoptOrphans makes this process the parent of the command's orphans, so that it
// can find them. Left to a container's first process, they might also stay in the
// group as zombies for ever.
func adoptOrphans() error { return unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) }

func processes() (all []process) {
	entries, _ := os.ReadDir("/proc") // self has needed it already
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		stat, _ := os.ReadFile("/proc/" + entry.Name() + "/stat") // it may have ended
		// The fields are those of proc_pid_stat(5), after the name, which may hold any bytes.
		fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
		if len(fields) < 20 {
			continue
		}
		parent, _ := strconv.Atoi(fields[1])
		group, _ := strconv.Atoi(fields[2])
		started, _ := strconv.ParseInt(fields[19], 10, 64)
		all = append(all, process{pid: pid, parent: parent, group: id(group), started: started})
	}
	return all
}
