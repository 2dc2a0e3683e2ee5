package asynqlock

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hibiken/asynq"
	"github.com/stretchr/testify/assert"
)

// arrive has a task wait for key past its grace. Its context ends if it is sent away.
func arrive(t *testing.T, r *room, key string, returning bool) (*guest, context.Context) {
	ctx, interrupt := context.WithCancelCause(t.Context())
	g := r.enter(key, interrupt)
	r.seat(g, returning)
	return g, ctx
}

func shelveMany(r *room, n int, a absentee) {
	moved := make(chan struct{})
	close(moved)
	a.moved = moved
	for range n {
		a.due = time.Now().Add(r.timeAside())
		r.shelve(a)
	}
}

func recalledAfter(r *room, d time.Duration, flooded map[string]bool) int {
	time.Sleep(d)
	synctest.Wait()
	wanted, _ := r.takeWanted(flooded)
	return len(wanted)
}

func inRoom(t *testing.T, test func(*testing.T, *room)) {
	synctest.Test(t, func(t *testing.T) { test(t, newRoom(4, defaultTaskCheckInterval)) })
}

func TestKeyWithMostSeatsGivesOneUp(t *testing.T) {
	inRoom(t, func(t *testing.T, r *room) {
		_, first := arrive(t, r, "hot", false)
		recalledAfter(r, standingTime, nil)
		_, second := arrive(t, r, "hot", false)
		_, third := arrive(t, r, "hot", false)
		assert.NoError(t, second.Err())
		assert.ErrorIs(t, context.Cause(third), errNoSeat)

		_, other := arrive(t, r, "other", false)
		assert.NoError(t, second.Err(), "a task alone on its key may only have met a slow store")
		recalledAfter(r, standingTime, nil)
		assert.ErrorIs(t, context.Cause(second), errNoSeat)
		assert.NoError(t, errors.Join(first.Err(), other.Err()))
	})
}

func TestRecalledTasksStandOnlyWhileTheKeyMoves(t *testing.T) {
	inRoom(t, func(t *testing.T, r *room) {
		for range 4 {
			arrive(t, r, "hot", true)
		}
		assert.Equal(t, 4, r.lines["hot"].waiting)
		recalledAfter(r, standingTime, nil)
		assert.Equal(t, 2, r.lines["hot"].waiting)
		_, late := arrive(t, r, "hot", true)
		assert.ErrorIs(t, context.Cause(late), errNoSeat)
	})
}

func TestTaskEitherRunsOrIsSentAway(t *testing.T) {
	inRoom(t, func(t *testing.T, r *room) {
		running, ctx := arrive(t, r, "a", false)
		assert.True(t, r.begin(running))
		r.dismiss(running, errImpatient)
		r.close()
		assert.NoError(t, ctx.Err())

		dismissed, ctx := arrive(t, r, "b", false)
		assert.ErrorIs(t, context.Cause(ctx), errStopping)
		assert.False(t, r.begin(dismissed))
	})
}

func TestTaskIsNotRecalledBeforeAsynqHasMovedIt(t *testing.T) {
	inRoom(t, func(t *testing.T, r *room) {
		moved := make(chan struct{})
		r.shelve(absentee{key: "hot", moved: moved})
		assert.Zero(t, recalledAfter(r, time.Second, nil))
		close(moved)
		assert.Equal(t, 1, recalledAfter(r, 0, nil))
	})
}

func TestRecallsKeepUpWithShortTasks(t *testing.T) {
	inRoom(t, func(t *testing.T, r *room) {
		shelveMany(r, 500, absentee{key: "hot"})
		for range 40 {
			g, _ := arrive(t, r, "hot", true)
			r.begin(g)
			r.leave(g)
		}
		assert.Equal(t, 40+r.seats, recalledAfter(r, r.round, nil))
	})
}

func TestStalledKeyGetsOneTaskASecond(t *testing.T) {
	inRoom(t, func(t *testing.T, r *room) {
		shelveMany(r, 100, absentee{key: "hot"})
		time.Sleep(2 * stalledAfter)
		total := 0
		for range 5 * time.Second / recallTick {
			n := recalledAfter(r, recallTick, nil)
			shelveMany(r, n, absentee{key: "hot"})
			total += n
		}
		assert.Equal(t, 5, total)
	})
}

func TestFloodedArchiveIsLeftAtOnce(t *testing.T) {
	inRoom(t, func(t *testing.T, r *room) {
		shelveMany(r, 50, absentee{key: "hot", queue: "q"})
		shelveMany(r, 30, absentee{key: "hot", queue: "q", archived: true})
		_, archives := r.takeWanted(nil)
		assert.Equal(t, map[string]bool{"q": true}, archives)
		assert.Equal(t, 30, recalledAfter(r, 0, archives))
	})
}

func TestIdleKeysLeaveNothingBehind(t *testing.T) {
	inRoom(t, func(t *testing.T, r *room) {
		for i := range 1000 {
			g, _ := arrive(t, r, strconv.Itoa(i), false)
			r.leave(g)
		}
		assert.Empty(t, r.lines)

		for i := range 1000 {
			shelveMany(r, 1, absentee{key: strconv.Itoa(i)})
		}
		assert.Equal(t, r.slots, recalledAfter(r, 0, nil), "keys that serve nobody are tried a few at a time")
		assert.Equal(t, 1000-r.slots, recalledAfter(r, longestAside, nil))
		recalledAfter(r, 2*stalledAfter, nil)
		assert.Empty(t, r.lines)
		assert.Empty(t, r.seated)
		assert.Zero(t, r.aside)
	})
}

func TestAbsenceIsReadBackWhateverTheKey(t *testing.T) {
	since := time.Date(2030, 1, 2, 3, 4, 5, 6e6, time.UTC)
	for _, key := range []string{"plain", "\", waiting since x %s\n", "\xff\x00 ключ"} {
		written := absence{key: key, since: since, backBy: since.Add(time.Minute), why: "dial tcp: refused"}
		read, ok := lastAbsence(&asynq.TaskInfo{LastErr: written.Error()})
		assert.True(t, ok)
		written.why = ""
		assert.Equal(t, written, read)
	}
}
