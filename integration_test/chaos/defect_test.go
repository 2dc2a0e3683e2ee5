package chaos

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/integration_test/setups"
	"github.com/joblock/joblock/locker"
)

// A defect is a deliberate mistake, in a store or around it. The zero value is none.
type defect struct {
	caughtBy   []check
	mayBreak   []check // what may follow from it; all other checks must hold
	session    func(locker.Session) locker.Session
	config     func(*locker.SessionConfig)
	unguarded  bool         // the worker writes without Guard
	needsFault bool         // it shows only once a holder is cut off
	tamper     func(*trial) // is called once the workers have been at work
}

var defects = map[string]defect{
	"grants twice": {
		// The ledger's checks must hold: this is what the fence is for.
		caughtBy: []check{oneHolder}, mayBreak: []check{fencesRise},
		session: func(s locker.Session) locker.Session { return admitsTooMany{s, ledgerKey} },
	},
	"exceeds a limit": {
		caughtBy: []check{oneHolder},
		session:  func(s locker.Session) locker.Session { return admitsTooMany{s, poolKey} },
	},
	"lets sharers join an exclusive holder": {
		caughtBy: []check{oneHolder}, mayBreak: []check{fencesRise},
		session: func(s locker.Session) locker.Session { return sharesAlways{s} },
	},
	"lets fences fall": {
		caughtBy: []check{fencesRise},
		session:  func(s locker.Session) locker.Session { return reversesFences{s} },
		config: func(cfg *locker.SessionConfig) {
			admit := cfg.Admit
			cfg.Admit = func(id locker.ClaimID, fence int64) { admit(id, mirror(fence)) }
		},
	},
	"overstates its term": {
		// A holder that believes a late grant may enter after one with a higher fence, or run a tick again.
		caughtBy: []check{oneHolder}, mayBreak: []check{fencesRise, noTickRepeats}, needsFault: true,
		session: func(s locker.Session) locker.Session { return overstatesTerm{s} },
	},
	"forgets marks": {
		caughtBy: []check{noTickRepeats},
		session:  func(s locker.Session) locker.Session { return shiftsMarks{s, -time.Hour} },
	},
	"marks ticks ahead": {
		caughtBy: []check{everyTickRuns},
		session:  func(s locker.Session) locker.Session { return shiftsMarks{s, 4 * shortPace} },
	},
	"calls an outage busy": {
		caughtBy: []check{busyIsTrue}, needsFault: true,
		session: func(s locker.Session) locker.Session { return reportsOutageAsBusy{s} },
	},
	"calls an outage a refusal": {
		caughtBy: []check{outageRiddenOut}, needsFault: true,
		session: func(s locker.Session) locker.Session { return reportsOutageAsRefusal{s} },
	},
	"never reconnects": {
		caughtBy: []check{workResumes}, needsFault: true,
		session: func(s locker.Session) locker.Session { return &neverReconnects{Session: s} },
	},
	"stays open": {
		caughtBy: []check{goroutinesEnd},
		session:  func(s locker.Session) locker.Session { return leaksGoroutines{s} },
	},
	"leaves a socket open": {
		caughtBy: []check{socketsClose},
		session:  func(s locker.Session) locker.Session { return leaksSocket{s} },
	},
	"leaves a record behind": {
		caughtBy: []check{storeIsClean},
		tamper: func(a *trial) {
			require.NoError(a.t, a.setup.spec.RedisClient(a.t).HSet(a.t.Context(), hashOf(a.setup.spec), "m:stray", 1).Err())
		},
	},
	"has no Guard": {caughtBy: []check{noStaleWrite}, mayBreak: []check{registerInOrder}, unguarded: true, needsFault: true},
	"grants twice, and has no Guard": {
		caughtBy: []check{registerInOrder, oneHolder}, mayBreak: []check{fencesRise, noStaleWrite}, unguarded: true,
		session: func(s locker.Session) locker.Session { return admitsTooMany{s, ledgerKey} },
	},
	"drops a commit": {
		caughtBy: []check{noLostWrite, registerInOrder},
		tamper: func(a *trial) {
			require.NoError(a.t, a.await(waitTimeout, func() error {
				if rows := len(a.ledger.rows(a.t)); rows < 2 {
					return fmt.Errorf("the ledger has %d rows", rows)
				}
				return nil
			}))
			require.NoError(a.t, a.ledger.db.Delete(a.ledger.rows(a.t)[0]).Error)
		},
	},
}

func TestEachDefectIsCaughtByItsCheck(t *testing.T) {
	t.Parallel()
	r, ledgers := servers.StartRedis(t, servers.RedisOptions{}), servers.StartMySQL(t, unsyncedMySQL)
	var groups sync.WaitGroup
	for group := range slices.Chunk(slices.Sorted(maps.Keys(defects)), 5) {
		groups.Go(func() {
			for _, name := range group {
				t.Run(name, func(t *testing.T) {
					s := redisSetup(t, setups.OfRedis(r), func() *servers.Redis { return r })
					defects[name].expose(newTrial(t, s, ledgers, 2, workerConfig{Pace: shortPace, Defect: name}))
				})
			}
		})
	}
	groups.Wait()
}

func (d defect) expose(a *trial) {
	a.meantToFail = d.caughtBy[0]
	if d.tamper != nil {
		d.tamper(a)
	}
	for began := time.Now(); !d.shows(a) && time.Since(began) < waitTimeout; time.Sleep(shortPace) {
		if d.needsFault && !a.runRound(a.cutOffHolder()) {
			break
		}
	}
	a.finish(false)
	assert.Subset(a.t, a.findings.broken(), d.caughtBy, "%v", &a.findings)
	assert.Subset(a.t, slices.Concat(d.caughtBy, d.mayBreak), a.findings.broken(), "%v", &a.findings)
}

// shows reports whether the run has gone on for long enough.
func (d defect) shows(a *trial) bool {
	if d.tamper != nil || a.meantToFail == goroutinesEnd || a.meantToFail == socketsClose { // only finish can tell
		return true
	}
	var v findings
	rows := a.ledger.rows(a.t) // first, so that the history has the write of each
	events := a.history.snapshot()
	v.checkHistory(events, a.injections)
	v.checkLedger(events, rows)
	return !slices.ContainsFunc(d.caughtBy, func(c check) bool { return v.violations[c] == nil })
}
