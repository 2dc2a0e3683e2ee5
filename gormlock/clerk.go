package gormlock

import (
	"context"
	"database/sql"
	"maps"
	"time"

	"github.com/joblock/joblock/internal/batch"
	"github.com/joblock/joblock/locker"
)

type opKind int

const (
	opTry opKind = iota
	opRelease
	opMark
	opLook   // see whether the key's waiters have been admitted
	opPoll   // look at each key that no bell covers
	opChores // see chores.go
	opPing   // keep the connection alive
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

// A ticket is what the clerk remembers of a claim.
type ticket struct {
	name
	id      locker.ClaimID
	limit   int
	joining bool // a join has been sent and not answered
	unsure  bool // one was never answered, and may yet arrive
	joined  bool
	beaten  bool      // it found its key busy and would not queue, so its row may be deleted at any time
	hung    bool      // its bell has been hung, perhaps on a connection that has since broken
	bellDue time.Time // when to hang its bell; zero until that is planned
	entered time.Time // when it stopped waiting; zero once the row says so
}

// A clerk applies batches of calls. Only the batcher's goroutine touches it.
type clerk struct {
	*session
	lane     *lane
	tickets  map[locker.ClaimID]*ticket
	waits    map[string]*wait
	polled   map[string]bool // the keys in waits that no bell covers
	deferred bool            // the last batch's tries were put off

	bellConn   *sql.Conn // the connection that has the bells
	bells      map[*ticket]bool
	listeners  chan struct{} // holds a value for each that is running
	chores     map[*ticket]bool
	choreAlarm *batch.Alarm
	pollAlarm  *batch.Alarm
}

func newClerk(s *session, l *lane) *clerk {
	return &clerk{
		session: s, lane: l, listeners: make(chan struct{}, maxListeners),
		tickets: map[locker.ClaimID]*ticket{}, waits: map[string]*wait{}, polled: map[string]bool{}, chores: map[*ticket]bool{},
		choreAlarm: batch.NewAlarm(func() { s.calls.Go(op{kind: opChores}) }),
		pollAlarm:  batch.NewAlarm(func() { s.calls.Go(op{kind: opPoll}) }),
	}
}

func (k *clerk) stop() {
	k.choreAlarm.Stop()
	k.pollAlarm.Stop()
	k.lane.hangUp()
}

// send lets a batch's releases go ahead by themselves, once, if it has tries too.
// Callers that unlock and lock again then join those tries, and in the next
// batch all share one commit where two groups would have taken turns.
func (k *clerk) send(ctx context.Context, calls []*call) error {
	releases := pending(calls, opRelease)
	if k.deferred = !k.deferred && len(releases) > 0 && len(pending(calls, opTry)) > 0; !k.deferred {
		return k.sendAll(ctx, calls)
	}
	if err := k.sendAll(ctx, releases); err != nil {
		k.calls.Go(op{kind: opPoll})
		for _, look := range pending(calls, opLook) { // their listeners have ended
			k.poll(look.Req.Key)
		}
		return err
	}
	return batch.ErrAgain
}

func (k *clerk) sendAll(ctx context.Context, calls []*call) error {
	leaving, looks := map[*call]*ticket{}, map[string]bool{}
	for _, c := range calls {
		switch c.Req.kind {
		case opRelease:
			leaving[c] = k.forget(c.Req.Claim)
			looks[c.Req.Key] = true
		case opLook:
			looks[c.Req.Key] = true
		case opPoll:
			for key := range k.polled {
				k.calls.Go(op{kind: opLook, Claim: locker.Claim{Key: key}})
			}
		}
	}
	maps.DeleteFunc(looks, func(key string, _ bool) bool { return k.waits[key] == nil })

	err := k.lane.do(ctx, func(c conn) error { return k.apply(ctx, c, calls, leaving, looks) })
	if err != nil {
		for key := range looks {
			k.poll(key)
		}
	}
	for _, t := range leaving {
		if k.bells[t] { // the release failed, and nothing else would ever ring it
			k.lane.hangUp()
		}
	}
	if len(k.chores) > 0 && err == nil { // otherwise the next ping does it
		k.choreAlarm.Set(bellAfter / 2)
	}
	if len(k.polled) > 0 {
		k.pollAlarm.Set(pollEvery + time.Duration(len(k.polled))*pollCost)
	}
	return err
}

// apply does the calls that are not finished yet: releases first, as each may
// let in a claim of the same batch.
func (k *clerk) apply(ctx context.Context, c conn, calls []*call, leaving map[*call]*ticket, looks map[string]bool) error {
	k.checkBells(c)
	if len(calls) == 1 && calls[0].Req.kind == opPing {
		return c.PingContext(ctx)
	}
	if c.wary() {
		if err := k.turnAwayBlocked(ctx, c, calls, looks); err != nil {
			return err
		}
	}
	releases := pending(calls, opRelease)
	tickets := make([]*ticket, len(releases))
	for i, release := range releases {
		tickets[i] = leaving[release]
	}
	if err := k.leave(ctx, c, tickets); err != nil {
		return err
	}
	for _, release := range releases {
		release.Finish(nil)
	}
	if err := k.settle(ctx, c, pending(calls, opTry), looks); err != nil {
		return err
	}
	if err := c.mark(ctx, pending(calls, opMark)); err != nil {
		return err
	}
	return k.doChores(ctx, c)
}

func pending(calls []*call, kind opKind) (found []*call) {
	for _, c := range calls {
		if c.Req.kind == kind && !c.Finished() {
			found = append(found, c)
		}
	}
	return found
}

func (k *clerk) ticketFor(c locker.Claim) *ticket {
	t := k.tickets[c.ID]
	if t == nil {
		t = &ticket{name: k.name(c), id: c.ID, limit: c.Limit}
		k.tickets[c.ID] = t
	}
	return t
}

// forget returns the claim's ticket. Of a claim that has none, nothing is sure.
func (k *clerk) forget(c locker.Claim) *ticket {
	t := k.tickets[c.ID]
	if t == nil {
		return &ticket{name: k.name(c), unsure: true}
	}
	delete(k.tickets, c.ID)
	delete(k.chores, t)
	k.stopWaiting(t)
	return t
}

// leave takes forgotten tickets out of line, and then rings their bells.
func (k *clerk) leave(ctx context.Context, c conn, tickets []*ticket) error {
	var sure, unsure []name
	for _, t := range tickets {
		if t.unsure || t.joining {
			unsure = append(unsure, t.name)
		} else if t.joined {
			sure = append(sure, t.name)
		}
	}
	if err := c.delete(ctx, sure, ""); err != nil {
		return err
	}
	if err := c.bury(ctx, unsure); err != nil {
		return err
	}
	return k.ring(ctx, c, tickets)
}

// join puts the tickets in line. A key's own row outlasts all its others, so if
// every row of the statement was new, each claim is alone in its line: then it
// puts those lines in r, and they need not be read.
func (k *clerk) join(ctx context.Context, c conn, tickets []*ticket, r reading) error {
	if len(tickets) == 0 {
		return nil
	}
	for _, t := range tickets {
		t.unsure, t.joining = t.unsure || t.joining, true
	}
	result, err := c.join(ctx, tickets, k.cfg.Holder, k.cfg.TTL)
	if err != nil {
		return err
	}
	// A new row counts once, and an old one, which always changes, twice. The driver fails neither call.
	count, _ := result.RowsAffected()
	fence, _ := result.LastInsertId()
	for _, t := range tickets {
		t.joining, t.joined = false, true
		if count == 2*int64(len(tickets)) && fence > 0 {
			r.lines[t.key] = keyLine{rows: []row{{name: t.name, fence: fence, limit: t.limit, left: k.cfg.TTL}}, holders: 1}
			r.places[t.name] = 0
		}
	}
	return nil
}
