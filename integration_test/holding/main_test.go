// Package holding tests what happens to a lease when its holder, or the network
// between the holder and a healthy store, fails.
package holding

import (
	"context"
	"log/slog"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/integration_test/setups"
	"github.com/joblock/joblock/locker"
)

const (
	key      = "invoices"
	shortTTL = 3 * time.Second
	// longTTL is for tests of what must not wait for a lease to run out.
	longTTL = time.Minute
	// soon is far below longTTL, and long enough for a busy machine.
	soon = 25 * time.Second
)

var (
	stores      = map[string]setups.Spec{}
	mysqlServer *servers.MySQL
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	var scope servers.Scope
	defer scope.Close()
	if order := os.Getenv(orderVar); order != "" {
		work(&scope, order)
		return
	}
	stores["Redis"] = setups.OfRedis(servers.StartRedis(&scope, servers.RedisOptions{}))
	mysqlServer = servers.StartMySQL(&scope, servers.MySQLOptions{Args: []string{"--max-connections=1000"}})
	stores["MySQL"] = setups.OfMySQL(&scope, mysqlServer)
	stores["ZooKeeper"] = setups.OfZooKeeper(servers.StartZooKeeper(&scope, servers.ZooKeeperOptions{}))
	m.Run()
}

func onEachStore(t *testing.T, test func(*testing.T, setups.Spec)) {
	t.Parallel()
	for name, spec := range stores {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, spec.Fresh())
		})
	}
}

func lock(t *testing.T, l *locker.Locker, key string) *locker.Lease {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), soon)
	defer cancel()
	lease, err := l.Lock(ctx, key)
	require.NoError(t, err)
	t.Cleanup(func() { _ = lease.Unlock() })
	return lease
}

// An entry is the outcome of a wait in the background.
type entry struct {
	lease *locker.Lease
	at    time.Time
	err   error
}

// queue has l wait for the key, and returns once the store shows it in line.
func queue(t *testing.T, l *locker.Locker) (entered func() entry) {
	t.Helper()
	before := waiting(t, l)
	done := make(chan entry, 1)
	go func() {
		lease, err := l.Lock(t.Context(), key)
		done <- entry{lease, time.Now(), err}
	}()
	awaitWaiting(t, l, before+1)
	return func() entry {
		t.Helper()
		select {
		case e := <-done:
			require.NoError(t, e.err)
			t.Cleanup(func() { _ = e.lease.Unlock() })
			return e
		case <-time.After(soon):
			require.FailNow(t, "the waiter did not enter")
			return entry{}
		}
	}
}

func waiting(t *testing.T, l *locker.Locker) int {
	t.Helper()
	infos, err := l.List(t.Context(), key)
	require.NoError(t, err)
	require.Len(t, infos, 1)
	return infos[0].Waiting
}

func awaitWaiting(t *testing.T, l *locker.Locker, n int) {
	t.Helper()
	await(t, "a process to join the line", func() bool { return waiting(t, l) == n })
}

func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(soon); !done(); time.Sleep(10 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "waited in vain for "+what)
	}
}

func held(t *testing.T, l *locker.Locker) bool {
	t.Helper()
	infos, err := l.List(t.Context(), key)
	require.NoError(t, err)
	return len(infos) > 0
}
