package clitest

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
)

// newFleetWithOutsider writes the script "work", which outlasts SIGTERM. timeout
// gives it a process group of its own, and setsid a session.
func newFleetWithOutsider(t *testing.T) *fleet {
	f := newFleet(t, redisStore)
	f.write("work", "#!/bin/sh\n"+stubborn)
	return f
}

func TestStoppingReachesDescendantsOutsideTheGroup(t *testing.T) {
	t.Parallel()
	for wrapper, script := range map[string]string{
		"timeout":  "timeout 60 ./work; true",
		"setsid":   "setsid ./work; true",
		"orphaned": "(setsid ./work &);" + idle,
	} {
		t.Run(wrapper+"/TERM", func(t *testing.T) {
			f := newFleetWithOutsider(t)
			holder := f.hold(script)
			holder.signal(syscall.SIGTERM)
			f.run(alone).exits(0)
			assert.Contains(t, holder.exits(128+15).stdout.String(), "told")
		})
		t.Run(wrapper+"/revoke", func(t *testing.T) {
			f := newFleetWithOutsider(t)
			holder := f.hold(script)
			f.start("revoke", "job").exits(0)
			f.run(alone, "-n").exits(0)
			holder.exits(exitLost)
		})
		t.Run(wrapper+"/hold-at-most", func(t *testing.T) {
			f := newFleetWithOutsider(t)
			holder := f.hold(script, "--hold-at-most", "2s")
			f.run(alone).exits(0)
			holder.exits(124)
		})
	}
}

func TestWatchdogKillsDescendantsOutsideTheGroup(t *testing.T) {
	f := newFleetWithOutsider(t)
	f.hold("timeout 60 ./work; true").signal(syscall.SIGKILL)
	f.run(alone).exits(0)
}

func TestWatchdogKillsWhatATermHasOrphaned(t *testing.T) {
	f := newFleetWithOutsider(t)
	holder := f.hold("timeout 60 ./work; true")
	holder.signal(syscall.SIGTERM)
	holder.stderr.await(t, "keeping job until")
	holder.signal(syscall.SIGKILL)
	f.run(alone).exits(0)
}

func TestDaemonOfASuccessfulCommandIsLeftAlone(t *testing.T) {
	f := newFleetWithOutsider(t)
	f.run("setsid ./work >/dev/null 2>&1 & until [ -s pids ]; do sleep 0.05; done").exits(0)
	f.run(alone, "-n").exits(1)
}

func TestStoppingSparesAChildThatJoblockInherited(t *testing.T) {
	f := newFleetWithOutsider(t)
	holder := f.startCommand(f.command("sh", "-c",
		`./work >/dev/null 2>&1 & until [ -s pids ]; do sleep 0.05; done; exec joblock run job -- sh -c 'echo in; sleep 60'`))
	holder.stdout.await(t, "in")
	holder.signal(syscall.SIGTERM)
	holder.exits(128 + 15)
	f.run(alone, "-n").exits(1)
}

func TestEachProcessIsAskedToStopOnce(t *testing.T) {
	t.Parallel()
	for name, script := range map[string]string{
		"in the group":       "./count; true",
		"in another session": "setsid ./count; true",
		"in another run":     "joblock run inner -- ./count; true",
		"behind a trap":      "trap true TERM; setsid ./count; true",
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, redisStore)
			f.write("count", "#!/bin/sh\ntrap 'echo told; n=$((n+1))' TERM; echo in; until [ $n ]; do sleep 0.05; done; sleep 0.3; sleep 0.3")
			holder := f.hold(script)
			holder.signal(syscall.SIGTERM)
			f.run("true").exits(0)
			assert.Equal(t, "in\ntold\n", holder.stdout.String())
		})
	}
}
