package holding

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/gormlock"
	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/integration_test/setups"
	"github.com/joblock/joblock/locker"
)

// drawNumbers returns the numbers that five processes drew from one counter.
func drawNumbers(t *testing.T, spec setups.Spec, goroutines, rounds int) (drawn []string, counter string) {
	file := filepath.Join(t.TempDir(), "counter")
	require.NoError(t, os.WriteFile(file, []byte("0 0\n"), 0o600))

	// All are in line before any may start, so that they really contend.
	gate := spec.Open(t)
	lease := lock(t, gate, key)
	var workers []*servers.Process
	for i := range 5 {
		workers = append(workers, startWorker(t, workerConfig{Spec: spec, TTL: locker.DefaultTTL, Job: "count", File: file, Goroutines: goroutines / 5, Rounds: rounds}))
		awaitWaiting(t, gate, i+1)
	}
	require.NoError(t, lease.Unlock())

	for _, w := range workers {
		require.NoError(t, w.Wait(), w.Log())
		drawn = append(drawn, strings.Fields(w.Log())...)
	}
	text, err := os.ReadFile(file)
	require.NoError(t, err)
	return drawn, strings.Fields(string(text))[0]
}

func TestCounterAcrossProcessesIsExactWithRisingFences(t *testing.T) {
	for name, spec := range stores { // not in parallel: it keeps both cores busy
		t.Run(name, func(t *testing.T) {
			_, counter := drawNumbers(t, spec.Fresh(), 100, 100)
			assert.Equal(t, "10000", counter)
		})
	}
}

func TestOrderNumbersAcrossProcessesAllDiffer(t *testing.T) {
	var want []string
	for n := range 50 {
		want = append(want, strconv.Itoa(n+1))
	}
	for name, spec := range stores {
		t.Run(name, func(t *testing.T) {
			drawn, _ := drawNumbers(t, spec.Fresh(), 50, 1)
			assert.ElementsMatch(t, want, drawn)
		})
	}
}

func TestKilledHoldersKeyIsTakenOver(t *testing.T) {
	onEachStore(t, func(t *testing.T, spec setups.Spec) {
		holder := startWorker(t, workerConfig{Spec: spec, TTL: locker.DefaultTTL, Job: "hold"})
		awaitLine(t, holder, "holding")
		entered := queue(t, spec.Open(t))

		killed := time.Now()
		holder.Kill()
		took := entered().at.Sub(killed)
		t.Logf("recovered in %v", took)
		assert.Positive(t, took)
		assert.Less(t, took, locker.DefaultTTL+time.Second)
	})
}

func TestWaiterKilledFirstInLineMakesWay(t *testing.T) {
	onEachStore(t, func(t *testing.T, spec setups.Spec) {
		l := spec.Open(t)
		lease := lock(t, l, key)
		first := startWorker(t, workerConfig{Spec: spec, TTL: locker.DefaultTTL, Job: "hold"})
		awaitWaiting(t, l, 1)
		entered := queue(t, spec.Open(t))

		killed := time.Now()
		first.Kill()
		require.NoError(t, lease.Unlock())
		took := entered().at.Sub(killed)
		t.Logf("recovered in %v", took)
		assert.Less(t, took, locker.DefaultTTL+time.Second)
	})
}

func TestFrozenHoldersWriteIsRefused(t *testing.T) {
	onEachStore(t, func(t *testing.T, spec setups.Spec) {
		ledger := setups.OfMySQL(t, mysqlServer)
		db := ledger.Gorm(t)
		require.NoError(t, gormlock.Migrate(db))
		require.NoError(t, db.Exec("CREATE TABLE bills (author VARCHAR(20))").Error)
		signal := filepath.Join(t.TempDir(), "write")

		frozen := startWorker(t, workerConfig{Spec: spec, TTL: shortTTL, Job: "write", File: signal, Ledger: ledger})
		awaitLine(t, frozen, "holding")
		frozen.Pause()
		next := lock(t, spec.Open(t), key)
		require.NoError(t, bill(db, next, "next"))
		require.NoError(t, os.WriteFile(signal, nil, 0o600))
		frozen.Resume()
		require.NoError(t, frozen.Wait(), frozen.Log())

		assert.Contains(t, frozen.Log(), "write refused: true\nunlock says lost: true\n")
		var authors []string
		require.NoError(t, db.Raw("SELECT author FROM bills").Scan(&authors).Error)
		assert.Equal(t, []string{"next"}, authors)
		_, err := spec.Open(t).TryLock(t.Context(), key)
		assert.ErrorIs(t, err, locker.ErrBusy, "the thawed holder's unlock freed the new holder's key")
		assert.NoError(t, next.Unlock())
	})
}
