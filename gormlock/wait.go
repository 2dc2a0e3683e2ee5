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

// rowsAhead has for some claims a row ahead of each. The worker writes it, and the renewals read it.
type rowsAhead struct {
	mu   sync.Mutex
	rows map[locker.ClaimID]rowID
}

func (r *rowsAhead) set(id locker.ClaimID, ahead rowID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.rows[id] = ahead
}

func (r *rowsAhead) remove(id locker.ClaimID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.rows, id)
}

func (r *rowsAhead) get(id locker.ClaimID) (ahead rowID, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	ahead, ok = r.rows[id]
	return ahead, ok
}

func (w *batchWorker) startWaiting(claim *claimState, fence int64) {
	if w.waiters[claim.key] == nil {
		w.waiters[claim.key] = &keyWaiters{claims: map[*claimState]bool{}}
	}
	w.waiters[claim.key].claims[claim] = true
	claim.isWaiting, claim.waitingFence = true, fence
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

// enter notes that a waiter has become a holder.
func (w *batchWorker) enter(claim *claimState, fence int64) {
	claim.heldFence, claim.admittedAt = fence, time.Now()
	w.deferred[claim] = true
	w.stopWaiting(claim)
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
	var first *claimState
	for claim := range waiters.claims {
		claimRow, inLine := lines.find(claim.rowID)
		switch {
		case !inLine || claimRow.fence < w.conn.epoch.firstFence:
			w.cfg.Recheck()
			w.stopWaiting(claim)
		case claimRow.held:
			w.cfg.Admit(claim.id, claimRow.fence)
			w.enter(claim, claimRow.fence)
		case first == nil || lines.indexes[claim.rowID] < lines.indexes[first.rowID]:
			first = claim
		}
	}
	if len(waiters.claims) == 0 {
		return true
	}
	if next.deleteExpired(key, line) {
		return false
	}
	w.listenFor(first, lines)
	return true
}

// listenFor sees to it that the first of this session's waiters on a key hears of its turn.
func (w *batchWorker) listenFor(first *claimState, lines snapshot) {
	key, index := first.key, lines.indexes[first.rowID]
	rows := lines.byKey[key].rows
	ahead := rows[:index]
	event, i := wakeup.Choose(first.limit, ahead, func(r row) (int, bool) { return r.limit, r.held })
	for claim := range w.waiters[key].claims {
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
	var sources []wakeSource
	for _, r := range ahead {
		// Releasing a claim of this session refreshes the key anyway. One source too many is enough to say poll.
		if strings.HasPrefix(r.claim, w.cfg.ID) || len(sources) > maxListeners {
			continue
		}
		source := wakeSource{name: nameOf(r.claim)}
		if r.limit == 1 && r.rowID == rows[index-1].rowID {
			source.doneLock = doneLockName(r.claim, r.fence)
			source.next = locker.Claim{ID: first.id, Key: key, Fence: rows[index].fence}
			w.justAhead.set(first.id, r.rowID)
		}
		sources = append(sources, source)
	}
	if w.listenTo(key, sources) {
		delete(w.polled, key)
	} else {
		w.poll(key)
	}
}
