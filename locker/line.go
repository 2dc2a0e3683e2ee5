package locker

// SharedLimit is the limit of a claim that is [Shared]. It stands for no limit at all.
const SharedLimit = 1<<15 - 1

// A Line has the rule by which every store tells a key's holders from its
// waiters. Add the key's claims to a zero Line, in order of arrival. Claims join
// only at the back, so a holder stays one until it leaves.
type Line struct {
	length   int
	smallest int // of the claims' limits
}

// Admits reports whether a claim with this limit would hold the key if it joined now:
// that is, if the claims ahead are fewer than the smallest limit among it and them.
// It follows that none of them waits.
func (l Line) Admits(limit int) bool {
	if l.length > 0 {
		limit = min(limit, l.smallest)
	}
	return l.length < limit || limit == SharedLimit
}

// Add puts a claim at the back, and reports whether it holds the key.
func (l *Line) Add(limit int) (holds bool) {
	holds = l.Admits(limit)
	l.addMany(1, limit)
	return holds
}

func (l *Line) addMany(n, limit int) {
	if l.length == 0 || limit < l.smallest {
		l.smallest = limit
	}
	l.length += n
}
