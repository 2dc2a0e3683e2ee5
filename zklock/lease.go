package zklock

import (
	"time"

	"github.com/joblock/joblock/locker"
)

// A lease is how long the session is sure to last.
//
// The leader alone expires sessions, and a follower tells it which are alive
// only every half tick. So a write that is acknowledged through a follower has
// not itself renewed the session. It proves that the follower was still in
// touch with the leader, and so has passed on every beat that it had
// acknowledged more than half a tick before.
type lease struct {
	granted time.Duration // the shortest timeout that any server has granted the session
	from    time.Time     // the leader has heard of the session since then
	beats   []beat        // acknowledged, and not yet known to be passed on
	lapsed  bool          // it ran out while the link was down, and the session is to be ended
}

type beat struct{ sent, acked time.Time }

// grant notes a handshake. Only the first counts as a beat: creating a session
// needs a majority, and resuming one does not.
func (s *lease) grant(timeout time.Duration, sent time.Time) {
	if s.granted == 0 {
		s.granted, s.from = timeout, sent
	}
	s.granted = min(s.granted, timeout)
}

// gap is more than half a tick, which the client cannot learn. The default
// tick is 2 s, and by default no session is shorter than two.
func (s *lease) gap() time.Duration {
	return min(max(s.granted/8, 1100*time.Millisecond), s.granted*3/10)
}

// period divides gap evenly, and is at most an eighth of the timeout.
func (s *lease) period() time.Duration {
	most := min(s.granted/8, 2*time.Second)
	return s.gap() / ((s.gap() + most - 1) / most)
}

// lapse reports whether the lease has run out, so that every holder has been
// told. If so, no beat that is acknowledged late revives it.
func (s *lease) lapse(now time.Time) bool {
	s.lapsed = s.lapsed || s.granted > 0 && now.Sub(s.from) > s.granted
	return s.lapsed
}

func (s *lease) acknowledged(b beat) {
	if s.lapsed {
		return
	}
	for len(s.beats) > 0 && b.sent.Sub(s.beats[0].acked) >= s.gap() {
		s.from, s.beats = s.beats[0].sent, s.beats[1:]
	}
	s.beats = append(s.beats, b)
}

func (l *link) term() locker.Term {
	l.mu.Lock()
	defer l.mu.Unlock()
	return locker.Term{Until: l.from.Add(l.granted), TTL: l.granted}
}
