package clitest

import (
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/setups"
)

var firstRelease struct {
	sync.Once
	program string
}

func (f *fleet) startFirstRelease(args ...string) *process {
	firstRelease.Do(func() {
		firstRelease.program = setups.BuildFirstRelease(f.t, filepath.Join(filepath.Dir(program), "first-release"), "cmd/joblock")
	})
	return f.startCommand(f.command(firstRelease.program, args...))
}

// The line is long enough for this release to keep part of it where the first cannot see.
func TestReleasesShareALineAndItsFences(t *testing.T) {
	const script = `mkdir inside && echo $JOBLOCK_FENCE >>fences && sleep 0.02 && rmdir inside`
	onEachStore(t, func(t *testing.T, f *fleet) {
		holder := f.startFirstRelease("run", "job", "--", "sh", "-c", "echo in;"+idle)
		holder.stdout.await(t, "in")
		f.run("true", "-n", "--shared").exits(exitBusy)
		var waiters []*process
		for i := range 12 {
			var waiter *process
			if i == 8 || i == 10 {
				waiter = f.startFirstRelease("run", "job", "--", "sh", "-c", script)
			} else {
				waiter = f.run(script)
			}
			waiter.stderr.await(t, "waiting for")
			waiters = append(waiters, waiter)
		}
		f.finish()
		for _, p := range append(waiters, holder) {
			p.exits(0)
		}
		var fences []int64
		for _, text := range strings.Fields(f.read("fences")) {
			fence, err := strconv.ParseInt(text, 10, 64)
			require.NoError(t, err)
			fences = append(fences, fence)
		}
		assert.Len(t, fences, len(waiters))
		assert.IsIncreasing(t, fences)
	})
}

func TestFirstReleaseHonoursASharedHolderAndItsMarks(t *testing.T) {
	onEachStore(t, func(t *testing.T, f *fleet) {
		holder := f.hold("echo in;"+idle, "--shared", "--holder", "alice")
		f.startFirstRelease("run", "-n", "job", "--", "true").exits(exitBusy)
		assert.Contains(t, f.startFirstRelease("list").exits(0).stdout.String(), "alice")
		f.startFirstRelease("revoke", "job").exits(0)
		holder.exits(exitLost)

		f.run("true", "--every", "366d").exits(0)
		f.startFirstRelease("run", "--every", "366d", "job", "--", "false").exits(0)
		f.startFirstRelease("run", "--every", "366d", "other", "--", "true").exits(0)
		f.start("run", "--every", "366d", "other", "--", "false").exits(0)
	})
}
