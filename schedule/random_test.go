package schedule_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/internal/timetable"
)

// Two replicas of each spec start, stop and lose the store at random. A tick is owed if
// a replica with its spec was running then, and reached the store before it stopped.
func TestRandomDeploysRunOrReportEachTick(t *testing.T) {
	specs := []string{"*/10 * * * *", "*/20 * * * *", "5,25,45 * * * *", "*/15 * * * *", "7,37 * * * *"}
	for seed := range uint64(10) {
		dice := rand.New(rand.NewPCG(seed, 0))
		chosen, work := dice.Perm(len(specs))[:2], time.Duration(dice.IntN(3))*(11*time.Minute+time.Second)
		inFleet(t, func(t *testing.T, f *fleet) {
			var replicas [4]*replica
			var started [4]time.Time
			owed, possible := map[time.Duration]bool{}, map[time.Duration]bool{}
			addTicks := func(set map[time.Duration]bool, i int, since time.Time) {
				times, err := timetable.Parse(specs[chosen[i%2]], time.UTC)
				require.NoError(t, err)
				for tick := times.Next(since); tick.Before(time.Now()); tick = times.Next(tick) {
					set[tick.Sub(f.began)] = true
				}
			}
			f.until(30 * time.Second)
			for range 10 {
				i := dice.IntN(len(replicas))
				switch r := replicas[i]; {
				case r == nil:
					replicas[i], started[i] = f.start(specs[chosen[i%2]], work), time.Now()
				case dice.IntN(2) == 0 || r.link.cut.Load():
					r.link.cut.Store(!r.link.cut.Load())
				default:
					addTicks(owed, i, started[i])
					r.stop()
					replicas[i] = nil
				}
				f.until(time.Since(f.began) + time.Duration(1+dice.IntN(20))*time.Minute)
			}
			for i, r := range replicas {
				if r != nil {
					r.link.cut.Store(false)
					addTicks(owed, i, started[i])
				}
			}
			f.start(specs[chosen[0]], work)
			f.until(time.Since(f.began) + 2*time.Hour)
			addTicks(possible, 0, f.began)
			addTicks(possible, 1, f.began)

			missed := int(f.info().Missed)
			f.mu.Lock()
			defer f.mu.Unlock()
			for _, tick := range f.done {
				delete(owed, tick)
				delete(possible, tick)
			}
			require.GreaterOrEqual(t, missed, len(owed), "seed %d: a tick is lost", seed)
			require.LessOrEqual(t, missed, len(possible), "seed %d: a tick counts twice", seed)
		})
	}
}
