package chaos

import (
	"encoding/binary"
	"io"
	"os"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// A history is what the workers of one trial have recorded so far.
type history struct {
	t   *testing.T
	dir string

	mu       sync.Mutex
	journals map[int]*tail // the current one of each worker
	lives    int64
	events   []event
	open     map[int64]int // where the pending events are
	progress [maxWorkers]progress
	grants   int64
	refusals int
}

// A tail follows a journal that is still being written.
type tail struct {
	file   *os.File
	unread []byte
}

// A progress is how far one worker has got.
type progress struct {
	served [keyCount]instant // its latest grant on each key; for tickKey, the latest Once to return nil
	stage  stage
}

func newHistory(t *testing.T) *history {
	h := &history{t: t, dir: t.TempDir(), journals: map[int]*tail{}, open: map[int64]int{}}
	t.Cleanup(func() {
		for _, j := range h.journals {
			_ = j.file.Close()
		}
	})
	return h
}

// newLife makes a journal for a worker whose previous life, if any, has ended.
// No other life's IDs come near firstID.
func (h *history) newLife(worker int) (path string, firstID int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if old := h.journals[worker]; old != nil {
		h.read(old)
		require.NoError(h.t, old.file.Close())
	}
	file, err := os.CreateTemp(h.dir, "journal")
	require.NoError(h.t, err)
	h.journals[worker] = &tail{file: file}
	h.lives++
	return file.Name(), h.lives << 32
}

// withLatest calls see with the history up to date and locked.
func (h *history) withLatest(see func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, j := range h.journals {
		h.read(j)
	}
	see()
}

func (h *history) progresses() (all []progress) {
	h.withLatest(func() { all = slices.Clone(h.progress[:]) })
	return all
}

func (h *history) counts() (grants int64, refusals int) {
	h.withLatest(func() { grants, refusals = h.grants, h.refusals })
	return grants, refusals
}

func (h *history) snapshot() (events []event) {
	h.withLatest(func() { events = slices.Clone(h.events) })
	return events
}

func (h *history) read(j *tail) {
	more, err := io.ReadAll(j.file)
	require.NoError(h.t, err)
	for j.unread = append(j.unread, more...); len(j.unread) >= eventSize; j.unread = j.unread[eventSize:] {
		var e event
		_, err := binary.Decode(j.unread, binary.LittleEndian, &e)
		require.NoError(h.t, err)
		h.add(e)
	}
}

func (h *history) add(e event) {
	place, seen := h.open[e.ID]
	if !seen {
		place, h.events = len(h.events), append(h.events, e)
	}
	h.events[place] = e
	if e.Outcome == pending {
		h.open[e.ID] = place
	} else {
		delete(h.open, e.ID)
	}

	s := &h.progress[e.Worker]
	switch {
	case e.Kind == leased && !seen:
		h.grants++
		if e.To != 0 && e.Key != tickKey {
			s.served[e.Key] = max(s.served[e.Key], e.From)
		}
	case e.Kind == passedTick:
		s.served[tickKey] = e.To
	case e.Kind == reached:
		s.stage = stage(e.Value)
	case e.Outcome == refused:
		h.refusals++
	}
}
