package lockertest

import (
	"context"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/locker"
)

// longLine is past the length at which a store may keep or read a line in parts.
const longLine = 14

func longLineIsServedInOrder(r *fixture) {
	lockers := r.openMany(longLine)
	for _, limit := range []int{1, 2} {
		var inside []*locker.Lease
		for range limit {
			inside = append(inside, r.lock(lockers[0], locker.Limit(limit)))
		}
		entered := make([]chan *locker.Lease, longLine)
		quitters, quit := context.WithCancel(r.ctx)
		quits := func(i int) bool { return i%3 == 1 }
		for i := 1; i < longLine; i++ {
			ctx := r.ctx
			if quits(i) {
				ctx = quitters
			}
			entered[i] = make(chan *locker.Lease, 1)
			r.start(func() error {
				lease, err := lockers[i].Lock(ctx, r.key, locker.Limit(limit))
				entered[i] <- lease
				return err
			})
			r.awaitWaiting(lockers[0], i)
		}
		quit()
		r.awaitWaiting(lockers[0], longLine-1-(longLine+1)/3)

		for i := 1; i < longLine; i++ {
			if quits(i) {
				continue
			}
			require.Empty(r, entered[i], "waiter %d entered early", i)
			// Under a limit the first holder stays, so each waiter must notice another's leaving.
			last := inside[len(inside)-1]
			require.NoError(r, last.Unlock())
			released := time.Now()
			inside[len(inside)-1] = r.granted(receive(r, entered[i], "the next in line"), nil)
			assert.Less(r, time.Since(released), lateness)
			assert.Greater(r, inside[len(inside)-1].Fence(), last.Fence())
		}
		r.together(len(inside), func(i int) error { return inside[i].Unlock() })
	}
}

func deadWaitersInALongLineMakeWay(r *fixture) {
	a := r.open()
	lease := r.lock(a)
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	var processes []*killableStore
	var ttl time.Duration
	for i := range longLine {
		doomed, process := r.openKillable()
		r.start(func() error { return doomed.Do(ctx, r.key, nothing) })
		r.awaitWaiting(a, i+1)
		processes, ttl = append(processes, process), doomed.TTL()
	}
	next := r.startDo(r.open(), nothing)
	r.awaitWaiting(a, longLine+1)

	r.together(longLine, func(i int) error { return processes[i].kill() })
	died := time.Now()
	cancel()
	require.NoError(r, lease.Unlock())
	require.NoError(r, <-next)
	assert.Less(r, time.Since(died), ttl+lateness)
}
