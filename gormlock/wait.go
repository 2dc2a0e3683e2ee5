package gormlock

import (
	"strings"
	"time"
)

// Keys that no wake lock covers are polled together. The interval grows with
// their number, so that the traffic is bounded however many wait.
const (
	pollInterval       = 50 * time.Millisecond
	pollIntervalPerKey = time.Millisecond
)

// keyWaiters are this session's waiting claims on one key.
type keyWaiters struct {
	claims    map[*claimState]bool
	listeners map[string]*listener // by the claim whose wake lock they wait for
}

func (w *batchWorker) startWaiting(claim *claimState) {
	if w.waiters[claim.key] == nil {
		w.waiters[claim.key] = &keyWaiters{claims: map[*claimState]bool{}}
	}
	w.waiters[claim.key].claims[claim] = true
}

func (w *batchWorker) stopWaiting(claim *claimState) {
	waiters := w.waiters[claim.key]
	if waiters == nil {
		return
	}
	delete(waiters.claims, claim)
	if len(waiters.claims) == 0 {
		w.listenTo(claim.key, nil)
		delete(w.waiters, claim.key)
		delete(w.polled, claim.key)
	}
}

// poll has the key refreshed until a wake lock covers it or nobody here waits for it.
func (w *batchWorker) poll(key string) {
	if w.waiters[key] != nil {
		w.polled[key] = true
	}
}

// admitWaiters lets in the key's waiters whose turn has come, and listens for the
// turn of the first of the rest. It reports false if the key must be read again.
func (w *batchWorker) admitWaiters(key string, lines snapshot, next *plan) (done bool) {
	waiters, line := w.waiters[key], lines.byKey[key]
	if waiters == nil {
		return true
	}
	firstWaiter := len(line.rows)
	for claim := range waiters.claims {
		claimRow, inLine := lines.find(claim.rowID)
		switch {
		case !inLine || claimRow.fence < w.conn.epoch.firstFence:
			w.cfg.Recheck()
			w.stopWaiting(claim)
		case claimRow.held:
			w.cfg.Admit(claim.id, claimRow.fence)
			claim.admittedAt = time.Now()
			w.deferred[claim] = true
			w.stopWaiting(claim)
		default:
			firstWaiter = min(firstWaiter, lines.indexes[claim.rowID])
		}
	}
	if len(waiters.claims) == 0 {
		return true
	}
	if next.deleteExpired(key, line) {
		return false
	}

	ahead := line.rows[:firstWaiter]
	if line.rows[firstWaiter].limit == 1 { // all must leave, and as a rule the nearest leaves last
		ahead = ahead[firstWaiter-1:]
	}
	var others []string
	for _, r := range ahead {
		if !strings.HasPrefix(r.claim, w.cfg.ID) { // releasing a claim of this session refreshes the key anyway
			others = append(others, r.claim)
		}
	}
	if w.listenTo(key, others) {
		delete(w.polled, key)
	} else {
		w.poll(key)
	}
	return true
}
