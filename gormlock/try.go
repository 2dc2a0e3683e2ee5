package gormlock

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/joblock/joblock/locker"
)

const (
	maxRounds        = 7
	maxSeparateReads = 2
	// farBackRetry is when a waiter that is far back reads the line again, in case a wake lock has failed.
	farBackRetry = time.Minute
)

// A plan is what must follow one reading of the lines.
type plan struct {
	toInsert   []*claimState
	toRemove   []*claimState
	busy       []*call // to be answered once their claims are removed
	expired    []rowID
	void       []rowID         // waiters from before a failover
	hasExpired map[string]bool // for each key that has been checked
}

// tryAndRefresh answers the tries, and admits the waiters on the keys to refresh.
// A claim that does not queue reads before it inserts, so that a busy key costs
// no commit. One round is the rule; expired rows take another.
func (w *batchWorker) tryAndRefresh(ctx context.Context, c conn, tries []*call, toRefresh map[string]bool) error {
	var toInsert []*claimState
	for _, try := range tries {
		claim := w.stateOf(try.Req.Claim)
		if try.Req.Queue && !claim.inserted {
			toInsert = append(toInsert, claim)
		}
	}
	keys := maps.Clone(toRefresh)
	hadExpired := false
	for round := 0; len(tries) > 0 || len(keys) > 0; round++ {
		if round == maxRounds {
			return errors.New("the claim does not stay in the lock table")
		}
		lines := newSnapshot(len(tries))
		if err := w.insert(ctx, c, toInsert, lines); err != nil {
			return err
		}
		for _, try := range tries {
			keys[try.Req.Key] = true
		}
		if err := w.readLines(ctx, c, lines, keys, tries, hadExpired); err != nil {
			return err
		}

		next := plan{hasExpired: map[string]bool{}}
		for _, try := range tries {
			w.answer(try, lines, &next)
		}
		maps.DeleteFunc(keys, func(key string, _ bool) bool { return w.admitWaiters(key, lines, &next) })
		if err := c.delete(ctx, next.expired, ifExpired); err != nil {
			return err
		}
		if err := c.delete(ctx, next.void, fmt.Sprintf(ifFenceBelow, c.epoch.firstFence)); err != nil {
			return err
		}
		if err := w.remove(ctx, c, next.toRemove); err != nil {
			return err
		}
		for _, try := range next.busy {
			w.forget(try.Req.Claim)
			try.Res.answer = locker.Answer{Standing: locker.Busy}
			try.Finish(nil)
		}
		toInsert, tries = next.toInsert, unfinished(tries, opTry)
		hadExpired = hadExpired || len(next.expired) > 0
	}
	return nil
}

// readLines reads only ahead of a claim that is this session's one on its key, unless
// that would take many queries, or there may be many expired rows to delete.
func (w *batchWorker) readLines(ctx context.Context, c conn, lines snapshot, keys map[string]bool, tries []*call, hadExpired bool) error {
	claims := map[string]map[*claimState]bool{}
	for key := range keys {
		claims[key] = map[*claimState]bool{}
		if waiters := w.waiters[key]; waiters != nil {
			maps.Copy(claims[key], waiters.claims)
		}
	}
	for _, try := range tries {
		claims[try.Req.Key][w.claims[try.Req.ID]] = true
	}
	for key, onKey := range claims {
		for claim := range onKey {
			isAlone := len(onKey) == 1 && claim.inserted && lines.byKey[key].rows == nil
			if isAlone && len(keys) <= maxSeparateReads && !hadExpired {
				if err := c.readAhead(ctx, lines, claim); err != nil {
					return err
				}
			}
		}
	}
	return c.read(ctx, lines, slices.Collect(maps.Keys(keys)))
}

// insert puts the claims in line. A key's own row outlasts all its others, so if
// every row of the statement was new, each claim is alone in its line. It then
// adds those lines to the snapshot, and they need not be read.
func (w *batchWorker) insert(ctx context.Context, c conn, claims []*claimState, lines snapshot) error {
	if len(claims) == 0 {
		return nil
	}
	for _, claim := range claims {
		claim.mayArriveLate = claim.mayArriveLate || claim.inserting
		claim.inserting = true
	}
	result, err := c.insert(ctx, claims, w.cfg.Holder, w.cfg.TTL)
	if err != nil {
		return err
	}
	// A new row counts once, and an old one, which always changes, twice. The driver fails neither call.
	count, _ := result.RowsAffected()
	fence, _ := result.LastInsertId()
	allNew := count == 2*int64(len(claims)) && fence > 0
	for _, claim := range claims {
		claim.inserting, claim.inserted = false, true
		if allNew {
			lines.add(claim.key, []row{{rowID: claim.rowID, fence: fence, limit: claim.limit, timeLeft: w.cfg.TTL}})
		}
	}
	return nil
}

// answer finishes the try, or says in next what must be done first.
func (w *batchWorker) answer(try *call, lines snapshot, next *plan) {
	claim, line := w.claims[try.Req.ID], lines.byKey[try.Req.Key]
	claimRow, inLine := lines.find(claim.rowID)
	answer := locker.Answer{Fence: claimRow.fence, Term: locker.Term{Until: lines.requested.Add(claimRow.timeLeft), TTL: w.cfg.TTL}}
	mustExtend := inLine && claimRow.timeLeft < w.cfg.TTL/2
	mayJoin := !inLine && (try.Req.Queue || line.Admits(claim.limit))
	switch {
	case claim.rejected: // its deletion went unanswered, and may land after a grant
		claim.mayArriveLate = true
		next.reject(try, claim)
		return
	case inLine && claimRow.fence < w.conn.epoch.firstFence:
		next.void = append(next.void, claim.rowID)
		return
	case mustExtend || mayJoin:
		next.toInsert = append(next.toInsert, claim)
		return
	case claimRow.held:
		answer.Standing, claim.heldFence = locker.Held, claimRow.fence
	case next.deleteExpired(claim.key, line):
		return
	case !try.Req.Queue:
		claim.rejected = claim.inserted
		next.reject(try, claim)
		return
	default:
		answer.Standing, answer.RetryAfter = locker.Waiting, line.soonestExpiry()+time.Millisecond
		if lines.indexes[claim.rowID] > nearFront { // its renewals notice an expiry ahead of it
			answer.RetryAfter = farBackRetry
		}
		w.startWaiting(claim, claimRow.fence)
	}
	contended := !line.rows[len(line.rows)-1].held
	w.planWakeLock(claim, contended)
	try.Res.answer = answer
	try.Finish(nil)
}

func (p *plan) reject(try *call, claim *claimState) {
	p.toRemove = append(p.toRemove, claim)
	p.busy = append(p.busy, try)
}

// deleteExpired reports whether the line has expired claims, and has them deleted.
func (p *plan) deleteExpired(key string, line keyLine) bool {
	if _, checked := p.hasExpired[key]; !checked {
		p.hasExpired[key] = false
		for _, r := range line.rows {
			if r.timeLeft <= 0 {
				p.expired = append(p.expired, r.rowID)
				p.hasExpired[key] = true
			}
		}
	}
	return p.hasExpired[key]
}
