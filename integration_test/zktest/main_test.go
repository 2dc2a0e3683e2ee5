// Package zktest shows that zklock keeps its promises when ZooKeeper, or the way
// to it, fails.
package zktest

import (
	"os"
	"sync"
	"testing"
	"time"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/integration_test/setups"
)

// A tick is a tickTime, with the bounds that its servers put on sessions.
type tick struct {
	name                    string
	length, shortestSession time.Duration
}

const longestSession = 10 * time.Second

var (
	fastTick  = tick{"fast", 100 * time.Millisecond, 3 * time.Second}
	usualTick = tick{"default", servers.ZooKeeperDefaultTick, 4 * time.Second}
	ticks     = []tick{fastTick, usualTick}

	scope servers.Scope
	// shared are for tests that leave the process alone.
	shared = sync.OnceValue(func() map[tick]*servers.ZooKeeper {
		return startAtEachTick(func(tk tick) *servers.ZooKeeper { return servers.StartZooKeeper(&scope, tk.options()) })
	})
)

func TestMain(m *testing.M) {
	code := m.Run()
	scope.Close()
	os.Exit(code)
}

// options spare the disk: what a killed process has written survives without a sync.
func (tk tick) options() servers.ZooKeeperOptions {
	return servers.ZooKeeperOptions{
		TickTime: tk.length, MinSessionTimeout: tk.shortestSession, MaxSessionTimeout: longestSession,
		Config: []string{"forceSync=no"},
	}
}

// startAtEachTick is for before t.Parallel: JVMs that are starting would starve
// the tests that are running.
func startAtEachTick[S any](start func(tick) S) map[tick]S {
	started := make([]S, len(ticks))
	var starting sync.WaitGroup
	for i, tk := range ticks {
		starting.Go(func() { started[i] = start(tk) })
	}
	starting.Wait()
	return map[tick]S{ticks[0]: started[0], ticks[1]: started[1]}
}

// parallel is t.Parallel for a test that uses a shared server.
func parallel(t *testing.T) {
	shared()
	t.Parallel()
}

func atEachTick(t *testing.T, test func(*testing.T, tick)) {
	parallel(t)
	var running sync.WaitGroup
	for _, tk := range ticks {
		running.Go(func() { t.Run(tk.name, func(t *testing.T) { test(t, tk) }) })
	}
	running.Wait()
}

// freshRoot returns a root of the test's own on the tick's shared server.
func (tk tick) freshRoot() setups.Spec { return setups.OfZooKeeper(shared()[tk]).Fresh() }
