package chaos

import (
	"context"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/integration_test/setups"
	"github.com/joblock/joblock/locker"
)

// A setup is the running servers of one set-up, with the faults that fit it.
type setup struct {
	spec     setups.Spec
	ttl      time.Duration
	lateBy   time.Duration // how long after its lease time a dead holder's key may be freed
	keepsFor time.Duration // how long records that turn away late requests are kept
	faults   []fault

	// waitHealthy returns once the set-up can bear another fault.
	waitHealthy func()
	// noWatches fails if the servers watch anything on behalf of a waiter.
	noWatches func() error
	// leftovers names what is stored besides the store's own few records and
	// the tick's mark. Unless all, it leaves out what is kept for keepsFor.
	leftovers func(all bool) ([]string, error)
}

var allSetups = []struct {
	name  string
	start func(*testing.T) setup
}{
	{"redis", startRedis},
	{"sentinel", startSentinel},
	{"cluster", startCluster},
	{"mysql", startMySQL},
	{"zookeeper", startZooKeeper},
	{"ensemble-fast-tick", func(t *testing.T) setup { return startEnsemble(t, fastTick, 2*time.Second) }},
	{"ensemble-default-tick", func(t *testing.T) setup { return startEnsemble(t, servers.ZooKeeperDefaultTick, 4*time.Second) }},
}

func (s setup) freedWithin() time.Duration { return s.ttl + s.lateBy }

// visit calls use while a new Locker is open, as when a process starts.
func (s setup) visit(t *testing.T, use func(context.Context, *locker.Locker) error) error {
	var client servers.Scope
	defer client.Close()
	locks, err := locker.Open(t.Context(), s.spec.Store(&client), locker.WithTTL(s.ttl), locker.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		return err
	}
	defer func() { _ = locks.Close() }()
	return use(t.Context(), locks)
}

func (s setup) noLeases(t *testing.T) error {
	return s.visit(t, func(ctx context.Context, locks *locker.Locker) error {
		held, err := locks.List(ctx, "")
		if err == nil && len(held) > 0 {
			err = fmt.Errorf("while every worker rests, the store has the leases %+v", held)
		}
		return err
	})
}

// swept gives the sweep that starts with each Locker a moment, and fails if
// anything is left after it.
func (s setup) swept(t *testing.T, all bool) error {
	if err := s.visit(t, func(ctx context.Context, _ *locker.Locker) error {
		sleep(ctx, 200*time.Millisecond)
		return nil
	}); err != nil {
		return err
	}
	left, err := s.leftovers(all)
	if err == nil && len(left) > 0 {
		err = fmt.Errorf("%d records are left, such as %q", len(left), left[:min(len(left), 5)])
	}
	return err
}
