package gormlock

import (
	"strings"
	"sync"
	"time"

	"github.com/joblock/joblock/internal/wakeup"
	"github.com/joblock/joblock/locker"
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
	listeners map[string]*listener // by the name of the lock that they wait for
}

// farBack has, for each waiter that is far back in its line, a row ahead of it that
// its renewals watch. The worker writes it, and the renewals read it.
type farBack struct {
	mu   sync.Mutex
	rows map[locker.ClaimID]rowID
}

func (f *farBack) set(id locker.ClaimID, ahead rowID) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.rows[id] = ahead
}

func (f *farBack) remove(id locker.ClaimID) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.rows, id)
}

func (f *farBack) get(id locker.ClaimID) (ahead rowID, isFarBack bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	ahead, isFarBack = f.rows[id]
	return ahead, isFarBack
}

func (w *batchWorker) startWaiting(claim *claimState) {
	if w.waiters[claim.key] == nil {
		w.waiters[claim.key] = &keyWaiters{claims: map[*claimState]bool{}}
	}
	w.waiters[claim.key].claims[claim] = true
	claim.isWaiting = true
}

func (w *batchWorker) stopWaiting(claim *claimState) {
	waiters := w.waiters[claim.key]
	if waiters == nil {
		return
	}
	delete(waiters.claims, claim)
	claim.isWaiting = false
	w.farBack.remove(claim.id)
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
	event, i := wakeup.Choose(line.rows[firstWaiter].limit, ahead, func(r row) (int, bool) { return r.limit, r.held })
	for claim := range waiters.claims {
		if lines.indexes[claim.rowID] > nearFront && event != wakeup.AnyLeaves {
			w.farBack.set(claim.id, ahead[i].rowID)
		} else {
			w.farBack.remove(claim.id)
		}
	}
	nameOf := wakeLockName
	if event == wakeup.Enters {
		nameOf = entryLockName
	}
	if event != wakeup.AnyLeaves {
		ahead = ahead[i : i+1]
	}
	var names []string
	for _, r := range ahead {
		// Releasing a claim of this session refreshes the key anyway. One name too many is enough to say poll.
		if !strings.HasPrefix(r.claim, w.cfg.ID) && len(names) <= maxListeners {
			names = append(names, nameOf(r.claim))
		}
	}
	if w.listenTo(key, names) {
		delete(w.polled, key)
	} else {
		w.poll(key)
	}
	return true
}
