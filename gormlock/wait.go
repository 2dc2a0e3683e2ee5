package gormlock

import (
	"strings"
	"time"
)

const (
	// Keys that no bell covers are polled together: this often, and less often
	// by pollCost for each, so that the traffic is bounded however many wait.
	pollEvery = 50 * time.Millisecond
	pollCost  = time.Millisecond
)

// A wait is this session's waiting claims on one key.
type wait struct {
	tickets   map[*ticket]bool
	listeners map[string]*listener // by the claim whose bell they listen to
}

func (k *clerk) startWaiting(t *ticket) {
	w := k.waits[t.key]
	if w == nil {
		w = &wait{tickets: map[*ticket]bool{}}
		k.waits[t.key] = w
	}
	w.tickets[t] = true
}

func (k *clerk) stopWaiting(t *ticket) {
	w := k.waits[t.key]
	if w == nil {
		return
	}
	if delete(w.tickets, t); len(w.tickets) == 0 {
		k.listenTo(t.key, w, nil)
		delete(k.waits, t.key)
		delete(k.polled, t.key)
	}
}

// poll has the key looked at until a bell covers it or nobody here waits for it.
func (k *clerk) poll(key string) {
	if k.waits[key] != nil {
		k.polled[key] = true
	}
}

// admit lets in the key's waiters whose turn has come, and listens for the turn
// of the first of the rest. It reports false if the key must be read again.
func (k *clerk) admit(key string, reading reading, next *step) bool {
	w, l := k.waits[key], reading.lines[key]
	if w == nil {
		return true
	}
	first := len(l.rows)
	for t := range w.tickets {
		own, held, inLine := reading.find(t.name)
		switch {
		case held:
			k.cfg.Admit(t.id, own.fence)
			t.entered, k.chores[t] = time.Now(), true
			k.stopWaiting(t)
		case !inLine:
			k.cfg.Recheck()
			k.stopWaiting(t)
		default:
			first = min(first, reading.places[t.name])
		}
	}
	if len(w.tickets) == 0 {
		return true
	}
	if next.purge(key, l) {
		return false
	}

	ahead := l.rows[:first]
	if l.rows[first].limit == 1 { // all must leave, and as a rule the nearest leaves last
		ahead = ahead[first-1:]
	}
	var others []string
	for _, r := range ahead {
		if !strings.HasPrefix(r.claim, k.cfg.ID) { // the release of an own claim looks at the key anyway
			others = append(others, r.claim)
		}
	}
	if k.listenTo(key, w, others) {
		delete(k.polled, key)
	} else {
		k.poll(key)
	}
	return true
}
