package asynqlock

import (
	"context"
	"slices"
	"sync"
	"time"
)

const (
	// seatGrace is how long a task asks for its key before it counts as waiting.
	seatGrace = 25 * time.Millisecond

	// standingTime is how long a task that will probably not wait long may do so
	// without a seat.
	standingTime = 250 * time.Millisecond
)

// A room is a Server's record of the tasks that want a key. It decides which of
// them may wait in a slot, and when those that stepped aside come back. It calls
// neither Redis nor the store, and all that it knows may be lost in a crash.
type room struct {
	slots int
	seats int           // slots that waiting tasks may take
	round time.Duration // long enough for an idle server to have looked for tasks

	mu     sync.Mutex
	closed bool
	lines  map[string]*line
	seated []*guest // in order of seating
	aside  int
}

// A line is all that a room has on one key.
type line struct {
	key     string
	guests  int // in slots, waiting or running
	waiting int // guests past their grace
	seated  int
	movedAt time.Time // when a guest last got the key, or the line was made
	pace
}

// A guest is a task in a slot, from when it asks for a key until it is done with it.
type guest struct {
	line      *line
	grace     time.Duration
	interrupt context.CancelCauseFunc

	// Guarded by the room's mu.
	state    guestState
	standing *time.Timer
}

type guestState int

const (
	guestAsking guestState = iota
	guestStanding
	guestSeated
	guestRunning
	guestDismissed
)

func newRoom(slots int, taskCheckInterval time.Duration) *room {
	return &room{slots: slots, seats: slots / 2, round: taskCheckInterval * 3 / 2, lines: map[string]*line{}}
}

// lineFor needs mu.
func (r *room) lineFor(key string) *line {
	ln := r.lines[key]
	if ln == nil {
		ln = &line{key: key, movedAt: time.Now()}
		r.lines[key] = ln
	}
	return ln
}

// enter records a task that asks for key. The caller must call leave.
func (r *room) enter(key string, interrupt context.CancelCauseFunc) *guest {
	r.mu.Lock()
	defer r.mu.Unlock()
	g := &guest{line: r.lineFor(key), interrupt: interrupt}
	if g.line.waiting == 0 { // otherwise it is sure to wait
		g.grace = seatGrace
	}
	g.line.guests++
	return g
}

// seat counts g as waiting. Two kinds of guest stand for a while first. One that
// is alone on its key may only have met a slow store. One that was recalled to a
// moving line is part of a batch that the key is about to work off: to send it
// away again would leave a key with short tasks idle most of the time.
func (r *room) seat(g *guest, returning bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	ln := g.line
	switch {
	case g.state != guestAsking:
	case r.closed:
		r.sendAway(g, errStopping)
	case returning && time.Since(ln.movedAt) < standingTime, !returning && ln.guests == 1:
		r.move(g, guestStanding)
		g.standing = time.AfterFunc(standingTime, func() {
			r.mu.Lock()
			defer r.mu.Unlock()
			if g.state == guestStanding {
				r.sitDown(g)
			}
		})
	default:
		r.sitDown(g)
	}
}

// sitDown needs mu. If seats run out, the key that has most gives up its last. If
// each has one, the longest wait ends, so that keys held for hours keep none.
func (r *room) sitDown(g *guest) {
	if r.closed {
		r.sendAway(g, errStopping)
		return
	}
	r.move(g, guestSeated)
	if len(r.seated) <= r.seats {
		return
	}
	loser := r.seated[0]
	for _, other := range r.seated {
		if other.line.seated > 1 && other.line.seated >= loser.line.seated {
			loser = other
		}
	}
	r.sendAway(loser, errNoSeat)
}

// move needs mu.
func (r *room) move(g *guest, to guestState) {
	ln := g.line
	switch g.state {
	case guestStanding:
		g.standing.Stop()
		ln.waiting--
	case guestSeated:
		r.seated = slices.DeleteFunc(r.seated, func(other *guest) bool { return other == g })
		ln.seated--
		ln.waiting--
	}
	g.state = to
	switch to {
	case guestStanding:
		ln.waiting++
	case guestSeated:
		r.seated = append(r.seated, g)
		ln.seated++
		ln.waiting++
	}
	ln.fewestWaiting = min(ln.fewestWaiting, ln.waiting)
}

// sendAway needs mu. It never interrupts a guest that has begun to run.
func (r *room) sendAway(g *guest, why error) {
	if g.state != guestRunning {
		r.move(g, guestDismissed)
		g.interrupt(why)
	}
}

func (r *room) dismiss(g *guest, why error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sendAway(g, why)
}

// begin reports whether g, which has been granted its key, may run.
func (r *room) begin(g *guest) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if g.state == guestDismissed {
		return false
	}
	r.move(g, guestRunning)
	g.line.movedAt = time.Now()
	return true
}

func (r *room) leave(g *guest) {
	r.mu.Lock()
	defer r.mu.Unlock()
	ln := g.line
	if g.state == guestRunning {
		ln.served++
	} else {
		r.move(g, guestDismissed)
	}
	ln.guests--
	if ln.guests == 0 && ln.keepUntil.IsZero() {
		delete(r.lines, ln.key)
	}
}

// close takes the seats away. A task whose key is free still runs.
func (r *room) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
	for len(r.seated) > 0 {
		r.sendAway(r.seated[0], errStopping)
	}
}
