package gormlock

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/joblock/joblock/locker"
)

// settle answers the tries, and admits the waiters on the keys to look at. A
// claim that will not queue reads before it joins, so that a busy key costs no
// commit. One round is the rule; claims that have expired take another.
func (k *clerk) settle(ctx context.Context, c conn, tries []*call, looks map[string]bool) error {
	var joins []*ticket
	for _, try := range tries {
		if t := k.ticketFor(try.Req.Claim); try.Req.Queue && !t.joined {
			joins = append(joins, t)
		}
	}
	keys := maps.Clone(looks)
	for round := 0; len(tries) > 0 || len(keys) > 0; round++ {
		if round == 5 {
			return errors.New("the claim does not stay in the lock table")
		}
		reading := newReading(len(tries))
		if err := k.join(ctx, c, joins, reading); err != nil {
			return err
		}
		for _, try := range tries {
			keys[try.Req.Key] = true
		}
		if err := c.read(ctx, reading, slices.Collect(maps.Keys(keys))); err != nil {
			return err
		}

		var next step
		for _, try := range tries {
			k.answer(try, reading, &next)
		}
		for key := range keys {
			if k.admit(key, reading, &next) {
				delete(keys, key)
			}
		}
		if err := c.delete(ctx, next.expired, ifExpired); err != nil {
			return err
		}
		if err := k.leave(ctx, c, next.withdrawn); err != nil {
			return err
		}
		for _, try := range next.busy {
			k.forget(try.Req.Claim)
			try.Res.answer = locker.Answer{Standing: locker.Busy}
			try.Finish(nil)
		}
		joins, tries = next.joins, pending(tries, opTry)
	}
	return nil
}

// A step is what one reading calls for.
type step struct {
	joins     []*ticket
	withdrawn []*ticket
	busy      []*call
	expired   []name
	purged    map[string]bool
}

func (s *step) turnAway(try *call, t *ticket) {
	s.withdrawn, s.busy = append(s.withdrawn, t), append(s.busy, try)
}

// purge reports whether the line has expired claims, and has them deleted.
func (s *step) purge(key string, l keyLine) bool {
	if found, ok := s.purged[key]; ok {
		return found
	}
	before := len(s.expired)
	for _, r := range l.rows {
		if r.left <= 0 {
			s.expired = append(s.expired, r.name)
		}
	}
	if s.purged == nil {
		s.purged = map[string]bool{}
	}
	s.purged[key] = len(s.expired) > before
	return s.purged[key]
}

// answer finishes the try, or says in next what must be done first.
func (k *clerk) answer(try *call, reading reading, next *step) {
	t, l := k.tickets[try.Req.ID], reading.lines[try.Req.Key]
	own, held, inLine := reading.find(t.name)
	answer := locker.Answer{Fence: own.fence, Term: locker.Term{Until: reading.sent.Add(own.left), TTL: k.cfg.TTL}}
	room := l.holders == len(l.rows) && l.holders < t.limit
	switch {
	case t.beaten: // its deletion went unanswered, and may land after a grant
		t.unsure = true
		next.turnAway(try, t)
		return
	case inLine && own.left < k.cfg.TTL/2, !inLine && (room || try.Req.Queue):
		next.joins = append(next.joins, t)
		return
	case held:
		answer.Standing = locker.Held
	case next.purge(t.key, l):
		return
	case !try.Req.Queue:
		t.beaten = t.joined
		next.turnAway(try, t)
		return
	default:
		answer.Standing, answer.RetryAfter = locker.Waiting, l.soonestExpiry()+time.Millisecond
		k.startWaiting(t)
	}
	k.planBell(t, len(l.rows) > l.holders)
	try.Res.answer = answer
	try.Finish(nil)
}

func (l keyLine) soonestExpiry() time.Duration {
	return slices.MinFunc(l.rows, func(a, b row) int { return cmp.Compare(a.left, b.left) }).left
}
