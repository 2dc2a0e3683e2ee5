package gormlock

import (
	"cmp"
	"slices"
	"time"

	"github.com/joblock/joblock/locker"
)

// A rowID is the primary key of a row. A key's own row has an empty claim.
type rowID struct{ key, claim string }

func (a rowID) compare(b rowID) int {
	return cmp.Or(cmp.Compare(a.key, b.key), cmp.Compare(a.claim, b.claim))
}

// A row is a claim as it was read.
type row struct {
	rowID
	fence    int64
	limit    int
	held     bool
	revoked  bool
	timeLeft time.Duration // until it expires

	holder string // for List only
	since  int64  // likewise; microseconds since 1970
}

// A keyLine is the rows in line for one key, in order. It includes rows that
// have expired: a renewal may be about to commit, so only deletion removes one.
type keyLine struct {
	locker.Line
	rows []row
}

func newLine(rows []row) keyLine {
	slices.SortFunc(rows, func(a, b row) int { return cmp.Compare(a.fence, b.fence) })
	line := keyLine{rows: rows}
	for i := range rows {
		rows[i].held = line.Add(rows[i].limit)
	}
	return line
}

func (l keyLine) soonestExpiry() time.Duration {
	return slices.MinFunc(l.rows, func(a, b row) int { return cmp.Compare(a.timeLeft, b.timeLeft) }).timeLeft
}

// A snapshot is some keys' lines, and the index of each claim in its own.
type snapshot struct {
	byKey     map[string]keyLine
	indexes   map[rowID]int
	requested time.Time // before any of it was read
}

func newSnapshot(keys int) snapshot {
	return snapshot{byKey: make(map[string]keyLine, keys), indexes: make(map[rowID]int, keys), requested: time.Now()}
}

func (s snapshot) add(key string, rows []row) {
	s.byKey[key] = newLine(rows)
	for i, r := range rows {
		s.indexes[r.rowID] = i
	}
}

func (s snapshot) find(id rowID) (found row, inLine bool) {
	i, inLine := s.indexes[id]
	if !inLine {
		return row{}, false
	}
	return s.byKey[id.key].rows[i], true
}
