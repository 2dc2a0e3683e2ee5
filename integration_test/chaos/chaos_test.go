package chaos

import (
	"cmp"
	"flag"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/servers"
)

var (
	soak       = flag.Bool("soak", false, "go on until -faults and -grants are both reached")
	seedFlag   = flag.Uint64("seed", 0, "the seed of the faults (default 1, or with -soak a random one)")
	wantFaults = flag.Int64("faults", 1000, "with -soak, the least number of faults over all set-ups")
	wantGrants = flag.Int64("grants", 1_000_000, "with -soak, the least number of grants over all set-ups")
)

const (
	shortPace, soakPace = 250 * time.Millisecond, 100 * time.Millisecond
	// In the short run, workers are struck until this long after its start, and then the servers once.
	shortRun = 17 * time.Second
	// In the soak, this many rounds on workers come before each on servers.
	workerRounds = 4
)

// A trialGroup is the trials that run side by side.
type trialGroup struct {
	seed           uint64
	began          time.Time
	faults, grants atomic.Int64
}

func TestPromisesHoldUnderChaos(t *testing.T) {
	t.Parallel()
	c := &trialGroup{seed: cmp.Or(*seedFlag, 1), began: time.Now()}
	pace := shortPace
	if *soak {
		c.seed, pace = cmp.Or(*seedFlag, rand.Uint64()), soakPace
	}
	t.Logf("-seed %d", c.seed)
	ledgers := servers.StartMySQL(t, unsyncedMySQL)

	var mu sync.Mutex
	tallies := map[string]tally{}
	var trials sync.WaitGroup // t.Parallel would run only as many at once as there are cores
	for i, s := range allSetups {
		trials.Go(func() {
			t.Run(s.name, func(t *testing.T) {
				a := newTrial(t, s.start(t), ledgers, maxWorkers, workerConfig{Seed: c.seed, Pace: pace})
				c.injectFaults(a, uint64(i))
				a.finish(*soak)
				assert.Empty(t, a.findings.broken(), "%v", &a.findings)
				mu.Lock()
				defer mu.Unlock()
				tallies[s.name] = a.tally()
			})
		})
	}
	trials.Wait()
	t.Logf("after %v:\n%s", time.Since(c.began).Round(time.Second), summarise(tallies))
	if t.Failed() {
		t.Logf("to strike the same faults again, add -seed %d", c.seed)
	}
}

// injectFaults returns early if the trial is stuck.
func (c *trialGroup) injectFaults(a *trial, stream uint64) {
	var counted int64
	runRound := func(round []injection) bool {
		resumed := a.runRound(round)
		grants, _ := a.history.counts()
		c.faults.Add(int64(len(round)))
		c.grants.Add(grants - counted)
		counted = grants
		return resumed
	}

	// No run passes without a holder that has lost its lease and tried to write.
	// On a busy machine the injection often lands after the holder has unlocked.
	for refusals := 0; refusals == 0; _, refusals = a.history.counts() {
		require.Less(a.t, len(a.injections), 30, "Guard has refused no holder that was cut off")
		if !runRound(a.cutOffHolder()) {
			return
		}
	}

	onWorkers, onServers := newPlanner(a, c.seed, 2*stream), newPlanner(a, c.seed, 2*stream+1)
	if !*soak {
		for time.Since(c.began) < shortRun {
			if !runRound(onWorkers.workerRound()) {
				return
			}
		}
		runRound(onServers.serverRound())
		return
	}
	for round := 1; c.faults.Load() < *wantFaults || c.grants.Load() < *wantGrants; round++ {
		next := onWorkers.workerRound
		if round%(workerRounds+1) == 0 {
			next = onServers.serverRound
		}
		if !runRound(next()) {
			return
		}
	}
}
