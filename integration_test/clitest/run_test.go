package clitest

import (
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTwelveRunsOfACounterLoseNoUpdateAndHaveRisingFences(t *testing.T) {
	onEachStore(t, func(t *testing.T, f *fleet) {
		f.write("counter", "0")
		var runs []*process
		for range 12 {
			runs = append(runs, f.run(`n=$(cat counter); sleep 0.05; echo $((n+1)) >counter; echo $JOBLOCK_FENCE >>fences`))
		}
		for _, p := range runs {
			p.exits(0)
		}
		assert.Equal(t, "12\n", f.read("counter"))
		var fences []int64
		for field := range strings.FieldsSeq(f.read("fences")) {
			fence, err := strconv.ParseInt(field, 10, 64)
			require.NoError(t, err)
			fences = append(fences, fence)
		}
		assert.IsIncreasing(t, fences)
	})
}

func TestABusyKeyIsWaitedForRefusedOrSkippedAndItsHolderNamed(t *testing.T) {
	onEachStore(t, func(t *testing.T, f *fleet) {
		holder := f.hold("echo in;"+idle, "--holder", "alice")
		waiter := f.run("echo waited")
		for _, p := range []*process{f.run("echo ran", "-n").exits(exitBusy), f.run("echo ran", "--wait", "0.1").exits(exitBusy), f.run("echo ran", "--skip").exits(0)} {
			assert.Contains(t, p.stderr.String(), "job is busy, held by alice")
			assert.Empty(t, p.stdout.String())
		}
		assert.Empty(t, f.run("echo ran", "--skip", "-q").exits(0).stderr.String())
		waiter.stderr.await(t, "waiting for job, held by alice since ")
		assert.Empty(t, waiter.stdout.String())
		f.finish()
		holder.exits(0)
		assert.Equal(t, "waited\n", waiter.exits(0).stdout.String())
	})
}

func TestLimitAdmitsThatManyAndNoMore(t *testing.T) {
	onEachStore(t, func(_ *testing.T, f *fleet) {
		first, second := f.hold("echo in;"+idle, "--limit", "2"), f.hold("echo in;"+idle, "--limit", "2")
		f.run("true", "--limit", "2", "-n").exits(exitBusy)
		f.finish()
		first.exits(0)
		second.exits(0)
	})
}

func TestAPeriodRunsOnceEvenIfItFailsButAgainIfItIsInterrupted(t *testing.T) {
	onEachStore(t, func(t *testing.T, f *fleet) {
		interrupted := f.hold("echo in;"+idle, "--every", "366d")
		var hosts []*process
		for range 3 {
			hosts = append(hosts, f.run("echo $JOBLOCK_TICK >>ticks; exit 3", "--every", "366d", "-q"))
		}
		interrupted.signal(syscall.SIGTERM)
		interrupted.exits(143)
		var codes []int
		for _, p := range hosts {
			_ = p.cmd.Wait()
			codes = append(codes, p.cmd.ProcessState.ExitCode())
			assert.Empty(t, p.stderr.String())
		}
		assert.Equal(t, []int{0, 0, 3}, slices.Sorted(slices.Values(codes)))
		assert.Contains(t, f.run("echo late >>ticks", "--every", "366d").exits(0).stderr.String(), "already run")
		assert.Regexp(t, `^\d{4}-\d\d-\d\dT00:00:00Z\n$`, f.read("ticks"))
	})
}

func TestStreamsArgumentsOpenFilesAndExitStatusPassThrough(t *testing.T) {
	f := newFleet(t, redisStore)
	f.write("third", "from 3\n")
	p := f.startCommand(f.command("sh", "-c",
		`echo from 0 | joblock run 'a $key' -- sh -c 'cat; cat <&3; echo "$JOBLOCK_KEY|$1" >&2; exit 42' sh '--skip *' 3<third`)).exits(42)
	assert.Equal(t, "from 0\nfrom 3\n", p.stdout.String())
	assert.Equal(t, "a $key|--skip *\n", p.stderr.String())
	f.run("kill -9 $$").exits(137)
}

func TestSignalsReachTheCommandWhichKeepsItsKey(t *testing.T) {
	f := newFleet(t, redisStore)
	p := f.hold(`for s in TERM HUP USR1 USR2; do trap "echo $s" $s; done; echo in;` + idle)
	for name, sig := range map[string]syscall.Signal{"TERM": syscall.SIGTERM, "HUP": syscall.SIGHUP, "USR1": syscall.SIGUSR1, "USR2": syscall.SIGUSR2} {
		p.signal(sig)
		p.stdout.await(t, name)
	}
	f.run("true", "-n").exits(exitBusy)
	f.finish()
	p.exits(0)
}

func TestAnIgnoredHangUpStaysIgnored(t *testing.T) {
	f := newFleet(t, redisStore)
	p := f.startCommand(f.command("nohup", "joblock", "run", "job", "--", "sh", "-c", "kill -HUP $PPID $$; echo survived"))
	assert.Equal(t, "survived\n", p.exits(0).stdout.String())
}

func TestASignalledWaiterLeavesTheLineWithoutRunning(t *testing.T) {
	f := newFleet(t, redisStore)
	f.hold("echo in;" + idle)
	waiter := f.run("echo ran")
	waiter.stderr.await(t, "waiting for")
	waiter.signal(syscall.SIGTERM)
	assert.Empty(t, waiter.exits(143).stdout.String())
	assert.Contains(t, f.start("list", "--json").exits(0).stdout.String(), `"waiting":0`)
}

func TestARunInsideARunOnTheSameKeyFailsInsteadOfHanging(t *testing.T) {
	f := newFleet(t, redisStore)
	p := f.run("joblock run other -- sh -c 'echo other; joblock run job -- echo same'").exits(exitUsage)
	assert.Equal(t, "other\n", p.stdout.String())
	assert.Contains(t, p.stderr.String(), "that started this one")
}

func TestSharedRunsOverlapAndKeepAnExclusiveOneOut(t *testing.T) {
	onEachStore(t, func(t *testing.T, f *fleet) {
		first, second := f.hold("echo in;"+idle, "--shared"), f.hold("echo in;"+idle, "--shared")
		assert.Regexp(t, `(?s) shared .* shared `, f.start("list").exits(0).stdout.String())
		assert.Contains(t, f.run("joblock run job -- true", "--shared").exits(exitUsage).stderr.String(), "that started this one")
		alone := f.run("true")
		alone.stderr.await(t, "waiting for")
		f.run("true", "--shared", "-n").exits(exitBusy)
		f.finish()
		for _, p := range []*process{first, second, alone} {
			p.exits(0)
		}
	})
}
