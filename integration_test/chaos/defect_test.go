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
	tamper     func(*arena) // is called once the workers have been at work
}

var defects = map[string]defect{
	"grants twice": {
		// The ledger's checks must hold: this is what the fence is for.
		caughtBy: []check{oneHolder}, mayBreak: []check{fencesRise},
		session: func(s locker.Session) locker.Session { return roomy{s, ledgerKey} },
	},
	"exceeds a limit": {
		caughtBy: []check{oneHolder},
		session:  func(s locker.Session) locker.Session { return roomy{s, poolKey} },
	},
	"lets fences fall": {
		caughtBy: []check{fencesRise},
		session:  func(s locker.Session) locker.Session { return falling{s} },
		config: func(cfg *locker.SessionConfig) {
			admit := cfg.Admit
			cfg.Admit = func(id locker.ClaimID, fence int64) { admit(id, mirror(fence)) }
		},
	},
	"overstates its term": {
		// A holder that believes a late grant may enter after one with a higher fence, or run a tick again.
		caughtBy: []check{oneHolder}, mayBreak: []check{fencesRise, noTickRepeats}, needsFault: true,
		session: func(s locker.Session) locker.Session { return boastful{s} },
	},
	"forgets marks": {
		caughtBy: []check{noTickRepeats},
		session:  func(s locker.Session) locker.Session { return misdating{s, -time.Hour} },
	},
	"marks ticks ahead": {
		caughtBy: []check{everyTickRuns},
		session:  func(s locker.Session) locker.Session { return misdating{s, 4 * shortPace} },
	},
	"calls an outage busy": {
		caughtBy: []check{busyIsTrue}, needsFault: true,
		session: func(s locker.Session) locker.Session { return evasive{s} },
	},
	"calls an outage a refusal": {
		caughtBy: []check{outageRiddenOut}, needsFault: true,
		session: func(s locker.Session) locker.Session { return defeatist{s} },
	},
	"never reconnects": {
		caughtBy: []check{workResumes}, needsFault: true,
		session: func(s locker.Session) locker.Session { return &brittle{Session: s} },
	},
	"stays open": {
		caughtBy: []check{goroutinesEnd},
		session:  func(s locker.Session) locker.Session { return unclosed{s} },
	},
	"leaves a socket open": {
		caughtBy: []check{socketsClose},
		session:  func(s locker.Session) locker.Session { return careless{s} },
	},
	"leaves a record behind": {
		caughtBy: []check{storeIsClean},
		tamper: func(a *arena) {
			require.NoError(a.t, a.site.spec.RedisClient(a.t).HSet(a.t.Context(), hashOf(a.site.spec), "m:stray", 1).Err())
		},
	},
	"has no Guard": {caughtBy: []check{noStaleWrite}, mayBreak: []check{registerInOrder}, unguarded: true, needsFault: true},
	"grants twice, and has no Guard": {
		caughtBy: []check{registerInOrder, oneHolder}, mayBreak: []check{fencesRise, noStaleWrite}, unguarded: true,
		session: func(s locker.Session) locker.Session { return roomy{s, ledgerKey} },
	},
	"drops a commit": {
		caughtBy: []check{noLostWrite, registerInOrder},
		tamper: func(a *arena) {
			require.NoError(a.t, a.await(patience, func() error {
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
	var lanes sync.WaitGroup
	for lane := range slices.Chunk(slices.Sorted(maps.Keys(defects)), 5) {
		lanes.Go(func() {
			for _, name := range lane {
				t.Run(name, func(t *testing.T) {
					s := redisSite(t, setups.OfRedis(r), func() *servers.Redis { return r })
					defects[name].expose(newArena(t, s, ledgers, 2, orders{Pace: shortPace, Defect: name}))
				})
			}
		})
	}
	lanes.Wait()
}

func (d defect) expose(a *arena) {
	a.doomed = d.caughtBy[0]
	if d.tamper != nil {
		d.tamper(a)
	}
	for began := time.Now(); !d.shows(a) && time.Since(began) < patience; time.Sleep(shortPace) {
		if d.needsFault && !a.play(a.cutOffHolder()) {
			break
		}
	}
	a.finish(false)
	assert.Subset(a.t, a.verdict.broken(), d.caughtBy, "%v", &a.verdict)
	assert.Subset(a.t, slices.Concat(d.caughtBy, d.mayBreak), a.verdict.broken(), "%v", &a.verdict)
}

// shows reports whether the run has gone on for long enough.
func (d defect) shows(a *arena) bool {
	if d.tamper != nil || a.doomed == goroutinesEnd || a.doomed == socketsClose { // only finish can tell
		return true
	}
	var v verdict
	rows := a.ledger.rows(a.t) // first, so that the history has the write of each
	events := a.history.snapshot()
	v.checkHistory(events, a.blows)
	v.checkLedger(events, rows)
	return !slices.ContainsFunc(d.caughtBy, func(c check) bool { return v.violations[c] == nil })
}
