package clitest

import (
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/joblock/joblock/integration_test/servers"
)

const (
	// stubborn is a command and a child of it that both outlast SIGTERM.
	stubborn = `trap "" TERM; (` + idle + `) & trap "echo told" TERM; echo $$ $! >pids; echo in;` + idle
	// alone fails if either of them is alive. A zombie is not.
	alone = `for pid in $(cat pids); do case $(ps -o stat= -p $pid) in ""|Z*) ;; *) exit 1;; esac; done; ps -p $$ >/dev/null`
)

func TestACutOffHoldersGroupIsKilledBeforeAnotherEnters(t *testing.T) {
	onEachStore(t, func(t *testing.T, f *fleet) {
		proxy := servers.NewProxy(t, f.addr)
		holder := f.hold(stubborn, "--ttl", "4s", "--store", f.with(password, proxy.Addr))
		f.start("run", "unrelated", "--", "sh", "-c", alone).exits(1)
		next := f.run(alone)
		proxy.BlackHole(servers.Both)
		next.exits(0)
		assert.Positive(t, proxy.Traffic().Swallowed)
		proxy.Heal()
		assert.Contains(t, holder.exits(exitLost).stderr.String(), "lease lost")
	})
}

func TestTheGroupDiesWithAKilledJoblock(t *testing.T) {
	onEachStore(t, func(_ *testing.T, f *fleet) {
		holder := f.hold(stubborn, "--ttl", "3s")
		holder.signal(syscall.SIGKILL)
		f.run(alone).exits(0)
	})
}

func TestRevokeNamesTheHolderAndWaitsUntilItsGroupIsGone(t *testing.T) {
	onEachStore(t, func(t *testing.T, f *fleet) {
		holder := f.hold(stubborn, "--ttl", "4s", "--holder", "alice")
		assert.Regexp(t, `^revoked job, held by alice since \S+\njob is free\n$`, f.start("revoke", "job").exits(0).stdout.String())
		f.run(alone, "-n").exits(0)
		assert.Contains(t, holder.exits(exitLost).stderr.String(), "revoked")
		assert.Contains(t, holder.stdout.String(), "told")
		assert.Equal(t, "job is not held\n", f.start("revoke", "job").exits(0).stdout.String())
	})
}

func TestRevokeReturnsWhenAWaiterTakesOver(t *testing.T) {
	f := newFleet(t, redisStore)
	holder := f.hold("echo in;"+idle, "--ttl", "4s")
	f.run(idle, "--holder", "bob").stderr.await(t, "waiting for")
	assert.Contains(t, f.start("revoke", "job").exits(0).stdout.String(), "job is now held by bob")
	holder.exits(exitLost)
}

func TestTheGroupOfAFrozenJoblockDoesNotRunBesideTheNextHolder(t *testing.T) {
	f := newFleet(t, redisStore)
	holder := f.hold(`trap "" TERM; echo old >log; echo in; while echo old >>"$PWD/log"; do sleep 0.02; done`, "--ttl", "3s")
	holder.signal(syscall.SIGSTOP)
	f.run("echo new >>log; sleep 0.2").exits(0)
	holder.signal(syscall.SIGCONT)
	holder.exits(exitLost)
	assert.True(t, strings.HasSuffix(f.read("log"), "old\nnew\n"), f.read("log"))
}

func TestAGroupFrozenWithJoblockGoesOnIfTheLeaseHasLasted(t *testing.T) {
	f := newFleet(t, redisStore)
	holder := f.hold("echo $$ >pid; echo in;" + idle)
	holder.signal(syscall.SIGSTOP)
	f.startCommand(f.command("sh", "-c", `until ps -A -o pgid= -o stat= | grep -Eq "^ *$(cat pid) +T"; do sleep 0.05; done`)).exits(0)
	holder.signal(syscall.SIGCONT)
	f.finish()
	holder.exits(0)
}

func TestHoldAtMostStopsTheGroupBeforeTheKeyIsFreed(t *testing.T) {
	f := newFleet(t, redisStore)
	holder := f.hold(stubborn, "--ttl", "3s", "--hold-at-most", "2s")
	f.run(alone).exits(0)
	assert.Contains(t, holder.exits(124).stdout.String(), "told")
}

func TestTheKeyIsKeptWhileProcessesLeftBehindRun(t *testing.T) {
	f := newFleet(t, redisStore)
	holder := f.run("(" + idle + "; echo done >left) & exit 7")
	holder.stderr.await(t, "keeping job until")
	f.run("true", "-n").exits(exitBusy)
	f.finish()
	f.run("test -s left").exits(0)
	holder.exits(7)
}
