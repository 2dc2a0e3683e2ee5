package chaos

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

// A taskHistory is all that is known of a run of asynq workers.
type taskHistory struct {
	enqueued   map[string][]string // IDs by key, in the order of the calls
	inOrder    map[string]bool     // keys
	runs       []taskRun
	charged    []string        // found in the archive
	killedWith map[string]bool // IDs that were in a slot of a worker when it was killed
	killedPIDs map[int]bool
}

func (h taskHistory) violations() (found []string) {
	report := func(format string, args ...any) { found = append(found, fmt.Sprintf(format, args...)) }
	starts, ends := map[string]int{}, map[string]int{}
	running := map[string]taskRun{} // by key
	started := map[string][]string{}
	charged := slices.Clone(h.charged)
	for _, run := range h.runs {
		other, busy := running[run.Key]
		if run.Ended {
			if other.ID != run.ID || other.PID != run.PID {
				report("overlap: %s began while %s ran", other.ID, run.ID)
			}
			ends[run.ID]++
			delete(running, run.Key)
			continue
		}
		if busy && !h.killedPIDs[other.PID] {
			report("overlap: %s began while %s ran", run.ID, other.ID)
		}
		running[run.Key] = run
		starts[run.ID]++
		started[run.Key] = append(started[run.Key], run.ID)
		if run.Retried > 0 {
			charged = append(charged, run.ID)
		}
	}

	for key, ids := range h.enqueued {
		for _, id := range ids {
			if ends[id] == 0 {
				report("lost: %s", id)
			}
			if starts[id] > 1 && !h.killedWith[id] {
				report("repeated: %s", id)
			}
		}
		if h.inOrder[key] && !slices.Equal(ids, slices.Compact(started[key])) {
			report("out of order: key %s", key)
		}
	}
	for _, id := range charged {
		if !h.killedWith[id] {
			report("charged: %s", id)
		}
	}
	return found
}

func TestTaskHistoryChecksCanFail(t *testing.T) {
	whole := func(id string, retried int) []taskRun {
		return []taskRun{{ID: id, Key: "k", Retried: retried}, {ID: id, Key: "k", Retried: retried, Ended: true}}
	}
	a, b := whole("a", 0), whole("b", 0)
	for want, runs := range map[string][]taskRun{
		"lost: b":                      a,
		"repeated: b":                  slices.Concat(a, b, b),
		"out of order: key k":          slices.Concat(b, a),
		"charged: b":                   slices.Concat(a, whole("b", 1)),
		"overlap: b began while a ran": {a[0], b[0], a[1], b[1]},
	} {
		h := taskHistory{enqueued: map[string][]string{"k": {"a", "b"}}, inOrder: map[string]bool{"k": true}, runs: runs}
		assert.Contains(t, h.violations(), want)
	}
}
