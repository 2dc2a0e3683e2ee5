package asynqlock

import (
	"slices"
	"time"
)

const (
	// A task that is not recalled sooner comes back after shortestAside, plus
	// asideSpacing for each that is aside already. That bounds both the delay
	// after a crash and the rate at which a backlog comes back for nothing.
	shortestAside = 10 * time.Second
	asideSpacing  = 20 * time.Millisecond
	longestAside  = 5 * time.Minute

	// stalledAfter is how long a key serves no guest before its tasks come back
	// one at a time, and that far apart.
	stalledAfter = time.Second
)

// An absentee is a task that has stepped aside.
type absentee struct {
	key       string
	queue, id string
	archived  bool
	due       time.Time
	moved     <-chan struct{} // closed once asynq has taken it out of its slot
}

func (a absentee) hasMoved() bool {
	select {
	case <-a.moved:
		return true
	default:
		return false
	}
}

// pace is what a line knows of how fast its key takes tasks. Recalled tasks may
// go to any server, so it counts what happens here and not what it has sent.
type pace struct {
	aside     []absentee // oldest first
	nextRound time.Time
	keepUntil time.Time // zero if no task has stepped aside

	// Since the last round.
	served        int
	shelved       int
	fewestWaiting int
}

// timeAside is the longest that a task which steps aside now should stay away.
func (r *room) timeAside() time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	return min(shortestAside+time.Duration(r.aside)*asideSpacing, longestAside)
}

func (r *room) shelve(a absentee) {
	r.mu.Lock()
	defer r.mu.Unlock()
	ln := r.lineFor(a.key)
	ln.aside = append(ln.aside, a)
	ln.shelved++
	ln.keepUntil = time.Now().Add(r.round + stalledAfter)
	r.aside++
}

// takeWanted removes the absentees that should come back now: those that are
// due, those in the archives of the flooded queues, and those that their keys
// have room for. It also returns the queues whose archives hold others, and
// drops idle lines.
func (r *room) takeWanted(flooded map[string]bool) (wanted []absentee, archives map[string]bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now, backlogs := time.Now(), 0
	for _, ln := range r.lines {
		backlogs += min(len(ln.aside), 1)
	}
	share := max(r.seats/max(backlogs, 1), 1)
	probes := r.slots // for keys that have served nobody; the map's order shares them out
	archives = map[string]bool{}

	for key, ln := range r.lines {
		if len(ln.aside) > 0 {
			ln.keepUntil = now.Add(r.round + stalledAfter)
		} else if ln.guests == 0 && now.After(ln.keepUntil) {
			delete(r.lines, key)
		}
		n := 0
		if probing := ln.served == 0; !now.Before(ln.nextRound) && (!probing || probes > 0) {
			n = min(ln.endRound(now, r.round, share), len(ln.aside))
			if probing {
				probes -= max(n, 0)
			}
		}
		ln.aside = slices.DeleteFunc(ln.aside, func(a absentee) bool {
			if (n > 0 || r.closed || now.After(a.due) || a.archived && flooded[a.queue]) && a.hasMoved() {
				n--
				wanted = append(wanted, a)
				return true
			}
			if a.archived {
				archives[a.queue] = true
			}
			return false
		})
	}
	r.aside -= len(wanted)
	return wanted, archives
}

// endRound returns how many tasks to recall so that the key has work until the
// next round, with about share of them waiting.
func (ln *line) endRound(now time.Time, round time.Duration, share int) int {
	n := share - ln.waiting
	switch {
	case ln.served >= share: // short tasks: as many again, and more if the line ran dry
		n = ln.served + share - ln.fewestWaiting
	case ln.served == 0 && ln.shelved > 0 && now.Sub(ln.movedAt) > stalledAfter:
		n, round = 1-ln.waiting, max(round, stalledAfter)
	}
	ln.nextRound = now.Add(round)
	ln.served, ln.shelved, ln.fewestWaiting = 0, 0, ln.waiting
	return n
}

// takeAll removes every absentee.
func (r *room) takeAll() (all []absentee) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, ln := range r.lines {
		all = append(all, ln.aside...)
		ln.aside = nil
	}
	r.aside = 0
	return all
}
