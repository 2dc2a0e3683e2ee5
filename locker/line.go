package locker

// A Line has the rule by which every store tells a key's holders from its
// waiters. Add the key's claims to a zero Line, in order of arrival. Claims join
// only at the back, so a holder stays one until it leaves.
type Line struct{ length, holders int }

// Admits reports whether a claim with this limit would hold the key if it joined
// now: that is, if nobody waits and fewer than limit hold it.
func (l Line) Admits(limit int) bool { return l.holders == l.length && l.holders < limit }

// Add puts a claim at the back, and reports whether it holds the key.
func (l *Line) Add(limit int) (holds bool) {
	holds = l.Admits(limit)
	l.length++
	if holds {
		l.holders++
	}
	return holds
}
