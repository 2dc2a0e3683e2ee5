package zklock

import (
	"time"

	"github.com/joblock/joblock/locker"
)

// A sessionTerm is how long the session is sure to last.
//
// The leader alone expires sessions, and a follower tells it which are alive
// only every half tick. So a write that is acknowledged through a follower has
// not itself renewed the session. It proves that the follower was still in
// touch with the leader, and so has passed on every heartbeat that it had
// acknowledged more than half a tick before.
type sessionTerm struct {
	granted    time.Duration // the shortest timeout that any server has granted the session
	from       time.Time     // the leader has heard of the session since then
	heartbeats []heartbeat   // acknowledged, and not yet known to be passed on
	lapsed     bool          // it ran out while the zkSession was down, and the session is to be ended
}

type heartbeat struct{ sent, acked time.Time }

// noteHandshake counts only the first as a heartbeat: creating a session
// needs a majority, and resuming one does not.
func (s *sessionTerm) noteHandshake(timeout time.Duration, sent time.Time) {
	if s.granted == 0 {
		s.granted, s.from = timeout, sent
	}
	s.granted = min(s.granted, timeout)
}

// gap is more than half a tick, which the client cannot learn. The default
// tick is 2 s, and by default no session is shorter than two.
func (s *sessionTerm) gap() time.Duration {
	return min(max(s.granted/8, 1100*time.Millisecond), s.granted*3/10)
}

// period is the time between heartbeats. It divides gap evenly, and is at most an eighth of the timeout.
func (s *sessionTerm) period() time.Duration {
	most := min(s.granted/8, locker.RenewalInterval(s.granted))
	return s.gap() / ((s.gap() + most - 1) / most)
}

// checkLapsed reports whether the term has run out, so that every holder has been
// told. If so, no heartbeat that is acknowledged late revives it.
func (s *sessionTerm) checkLapsed(now time.Time) bool {
	s.lapsed = s.lapsed || s.granted > 0 && now.Sub(s.from) > s.granted
	return s.lapsed
}

func (s *sessionTerm) acknowledged(b heartbeat) {
	if s.lapsed {
		return
	}
	for len(s.heartbeats) > 0 && b.sent.Sub(s.heartbeats[0].acked) >= s.gap() {
		s.from, s.heartbeats = s.heartbeats[0].sent, s.heartbeats[1:]
	}
	s.heartbeats = append(s.heartbeats, b)
}

func (z *zkSession) term() locker.Term {
	z.mu.Lock()
	defer z.mu.Unlock()
	return locker.Term{Until: z.from.Add(z.granted), TTL: z.granted}
}
