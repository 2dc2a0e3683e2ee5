package gormlock

import (
	"context"
	"database/sql"
	"maps"
	"slices"
	"time"

	"github.com/joblock/joblock/internal/batch"
	"github.com/joblock/joblock/locker"
)

type opKind int

const (
	opTry opKind = iota
	opRelease
	opMark
	opRefresh  // read the key's line, to admit its waiters
	opEntered  // a listener has admitted the claim
	opPoll     // refresh each key that no wake lock covers
	opDeferred // see deferred.go
	opPing     // keep the connection alive
)

type op struct {
	locker.Claim
	kind    opKind
	raiseTo time.Time
}

type result struct {
	answer    locker.Answer
	mark, now time.Time
}

type call = batch.Call[op, result]

// A claimState is what the worker remembers of a claim.
type claimState struct {
	rowID
	id    locker.ClaimID
	limit int

	inserting     bool // an INSERT of its row has been sent and not answered
	mayArriveLate bool // a statement on its row was never answered
	isWaiting     bool
	inserted      bool
	hasLabel      bool
	rejected      bool // it found its key busy and does not queue, so its row may be deleted at any time

	waitingFence int64     // under which it last began to wait
	heldFence    int64     // under which it has been found to hold the key; 0 if it has not
	hadWakeLock  bool      // perhaps on a connection that has since broken
	wakeLockDue  time.Time // zero until it is planned
	admittedAt   time.Time // when it stopped waiting; zero once that is in its row
}

// A batchWorker applies batches of calls, one at a time. Nothing else touches it.
type batchWorker struct {
	*session
	conn        *pinnedConn
	claims      map[locker.ClaimID]*claimState
	waiters     map[string]*keyWaiters
	polled      map[string]bool // the keys in waiters that no wake lock covers
	pollTimer   *batch.Timer
	triesPutOff bool // from the last batch to this one

	wakeLockConn  *sql.Conn // the connection that has the wakeLocks
	wakeLocks     map[*claimState]bool
	entryLocks    map[*claimState]bool
	doneLocks     map[*claimState]time.Time // when each was taken
	listenerSlots chan struct{}             // holds a value for each listener that is running
	deferred      map[*claimState]bool
	deferredTimer *batch.Timer
}

func newBatchWorker(s *session, conn *pinnedConn) *batchWorker {
	return &batchWorker{
		session: s, conn: conn, listenerSlots: make(chan struct{}, s.pools.maxListeners),
		claims: map[locker.ClaimID]*claimState{}, waiters: map[string]*keyWaiters{}, polled: map[string]bool{}, deferred: map[*claimState]bool{},
		doneLocks:     map[*claimState]time.Time{},
		deferredTimer: batch.NewTimer(func() { s.calls.Go(op{kind: opDeferred}) }),
		pollTimer:     batch.NewTimer(func() { s.calls.Go(op{kind: opPoll}) }),
	}
}

func (w *batchWorker) stop() {
	w.deferredTimer.Stop()
	w.pollTimer.Stop()
	w.conn.close()
}

// send sends the releases first and delays the tries by one batch, never twice running.
// Callers that unlock and lock again then join those tries, and in the next
// batch all share one commit where two groups would have taken turns.
func (w *batchWorker) send(ctx context.Context, calls []*call) error {
	releases := unfinished(calls, opRelease)
	w.triesPutOff = !w.triesPutOff && len(releases) > 0 && len(unfinished(calls, opTry)) > 0
	if !w.triesPutOff {
		return w.sendAll(ctx, calls)
	}
	if err := w.sendAll(ctx, releases); err != nil {
		w.calls.Go(op{kind: opPoll})
		for _, refresh := range slices.Concat(unfinished(calls, opRefresh), unfinished(calls, opEntered)) { // their listeners have ended
			w.poll(refresh.Req.Key)
		}
		return err
	}
	return batch.ErrAgain
}

func (w *batchWorker) sendAll(ctx context.Context, calls []*call) error {
	released, toRefresh := map[*call]*claimState{}, map[string]bool{}
	for _, c := range calls {
		switch c.Req.kind {
		case opRelease:
			released[c] = w.forget(c.Req.Claim)
			toRefresh[c.Req.Key] = true
		case opRefresh:
			toRefresh[c.Req.Key] = true
		case opEntered:
			if claim := w.claims[c.Req.ID]; claim != nil && claim.isWaiting && claim.waitingFence == c.Req.Fence {
				w.enter(claim, c.Req.Fence)
			}
			toRefresh[c.Req.Key] = true
		case opPoll:
			for key := range w.polled {
				w.refreshSoon(key)
			}
		}
	}
	maps.DeleteFunc(toRefresh, func(key string, _ bool) bool { return w.waiters[key] == nil })

	err := w.conn.do(ctx, func(c conn) error { return w.apply(ctx, c, calls, released, toRefresh) })
	if err != nil {
		for key := range toRefresh {
			w.poll(key)
		}
	}
	for _, claim := range released {
		if w.wakeLocks[claim] { // the release failed, and nothing else would ever free its wake lock
			w.conn.close()
		}
	}
	if len(w.deferred)+len(w.doneLocks) > 0 && err == nil { // otherwise the next ping does it
		w.deferredTimer.Set(wakeLockDelay / 2)
	}
	if len(w.polled) > 0 {
		w.pollTimer.Set(pollInterval + time.Duration(len(w.polled))*pollIntervalPerKey)
	}
	return err
}

// apply does the calls that are not finished yet: releases first, as each may
// let in a claim of the same batch.
func (w *batchWorker) apply(ctx context.Context, c conn, calls []*call, released map[*call]*claimState, toRefresh map[string]bool) error {
	w.noticeNewConn(c)
	if len(calls) == 1 && calls[0].Req.kind == opPing {
		return c.ping(ctx)
	}
	if err := c.checkEpoch(ctx); err != nil {
		return err
	}
	if c.epoch.pause > 0 {
		for _, try := range unfinished(calls, opTry) {
			try.Res.answer = locker.Answer{Standing: locker.Paused, RetryAfter: c.epoch.pause}
			try.Finish(nil)
		}
	}
	if c.locked.isChecking() {
		if err := w.failBlockedCalls(ctx, c, calls, toRefresh); err != nil {
			return err
		}
	}
	releases := unfinished(calls, opRelease)
	claims := make([]*claimState, len(releases))
	for i, release := range releases {
		claims[i] = released[release]
	}
	if err := w.remove(ctx, c, claims); err != nil {
		return err
	}
	for _, release := range releases {
		release.Finish(nil)
	}
	if err := w.tryAndRefresh(ctx, c, unfinished(calls, opTry), toRefresh); err != nil {
		return err
	}
	if err := c.mark(ctx, unfinished(calls, opMark)); err != nil {
		return err
	}
	return w.doDeferred(ctx, c)
}

func unfinished(calls []*call, kind opKind) (found []*call) {
	for _, c := range calls {
		if c.Req.kind == kind && !c.Finished() {
			found = append(found, c)
		}
	}
	return found
}

func (w *batchWorker) stateOf(c locker.Claim) *claimState {
	if w.claims[c.ID] == nil {
		w.claims[c.ID] = &claimState{rowID: w.rowOf(c), id: c.ID, limit: c.Limit}
	}
	return w.claims[c.ID]
}

// forget returns the claim's last state. If it has none, anything may have been sent.
func (w *batchWorker) forget(c locker.Claim) *claimState {
	claim := w.claims[c.ID]
	if claim == nil {
		return &claimState{rowID: w.rowOf(c), mayArriveLate: true, hasLabel: c.Label != ""}
	}
	claim.hasLabel = c.Label != ""
	delete(w.claims, c.ID)
	delete(w.deferred, claim)
	w.justAhead.remove(c.ID)
	w.stopWaiting(claim)
	return claim
}

// remove takes claims out of line, and wakes those that wait behind them.
func (w *batchWorker) remove(ctx context.Context, c conn, claims []*claimState) error {
	var toDelete, toTombstone []rowID
	for _, claim := range claims {
		if claim.mayArriveLate || claim.inserting || c.epoch.pause > 0 { // in a pause, a renewal could restore it
			toTombstone = append(toTombstone, claim.rowID)
		} else if claim.inserted {
			toDelete = append(toDelete, claim.rowID)
		}
		if claim.hasLabel {
			toDelete = append(toDelete, rowID{claim.key, claim.claim + labelSuffix})
		}
	}
	if err := w.announceDone(ctx, c, claims); err != nil {
		return err
	}
	if err := c.delete(ctx, toDelete, ""); err != nil {
		return err
	}
	if err := c.tombstone(ctx, toTombstone); err != nil {
		return err
	}
	return w.releaseWakeLocks(ctx, c, claims)
}
