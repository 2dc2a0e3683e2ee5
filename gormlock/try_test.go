package gormlock

import (
	"flag"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/joblock/joblock/locker"
)

// A renewal of an expired row may be about to commit, so a claim must not enter
// past one, nor be called busy because of one, until it has been deleted.
func TestNoAnswerRestsOnAnExpiredRow(t *testing.T) {
	if flag.Lookup("rapid.seed").Value.String() == "0" {
		require.NoError(t, flag.Set("rapid.seed", "1"))
	}
	rapid.Check(t, func(t *rapid.T) {
		limit := rapid.IntRange(1, 4).Draw(t, "limit")
		ahead := rapid.SliceOfN(rapid.SampledFrom([]time.Duration{0, time.Second}), limit, 8).Draw(t, "time left to those ahead")
		claim := locker.Claim{ID: 1, Key: "key", Limit: limit, Queue: rapid.Bool().Draw(t, "queue")}
		w := newBatchWorker(&session{cfg: locker.SessionConfig{ID: "SELF", TTL: time.Second}, pools: &pools{}}, &pinnedConn{epoch: &epoch{}})
		own := w.stateOf(claim)

		rows := []row{{rowID: own.rowID, fence: 100, limit: limit, timeLeft: time.Second}}
		var expired []rowID
		for i, left := range ahead {
			rows = append(rows, row{rowID: rowID{"key", fmt.Sprint(i)}, fence: int64(i + 1), limit: limit, timeLeft: left})
			if left == 0 {
				expired = append(expired, rows[i+1].rowID)
			}
		}
		if len(expired) == 0 {
			rows[1].timeLeft, expired = 0, []rowID{rows[1].rowID}
		}
		lines := newSnapshot(1)
		lines.add("key", rapid.Permutation(rows).Draw(t, "order read"))
		require.Equal(t, own.rowID, lines.byKey["key"].rows[len(ahead)].rowID)

		next := plan{hasExpired: map[string]bool{}}
		try := &call{Req: op{kind: opTry, Claim: claim}}
		w.answer(try, lines, &next)
		assert.False(t, try.Finished())
		assert.Empty(t, next.busy)
		assert.Equal(t, expired, next.expired)
	})
}
