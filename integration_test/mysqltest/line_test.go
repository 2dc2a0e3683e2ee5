package mysqltest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/locker"
)

// The tests in this file load the machine, so they do not run in parallel.

func (s *fixture) deadlocks() int {
	rows := s.table(s.server.Admin, "SELECT count AS n FROM information_schema.innodb_metrics WHERE name = 'lock_deadlocks'")
	n, err := strconv.Atoi(rows[0]["n"])
	require.NoError(s, err)
	return n
}

// Each key's counter is set far ahead of the clock, and far from the others', so
// that a fence carried over from the wrong row or left to the clock stands out.
func TestClaimsThatJoinTogetherGetExactlyTheNextFences(t *testing.T) {
	const sessions, callers, each, keys = 8, 25, 6, 12
	s := newFixtureOn(t, shared)
	var crowded atomic.Int64
	var all []locker.Session
	for range sessions {
		all = append(all, s.session(s.tapped(func(st *statement) {
			if st.is(joining) && strings.Count(st.text, "LAST_INSERT_ID(),") > keys {
				crowded.Add(1)
			}
		})))
	}
	base := func(key int) int64 { return 1<<53 + int64(key*7%keys)<<32 }
	for key := range keys {
		s.exec("INSERT INTO joblock VALUES (?, '', ?, 0, '', UTC_TIMESTAMP(), '2999-01-01', 0)", strconv.Itoa(key), base(key))
	}
	limit := func(key int) int { return 1 + key%3*4 }
	deadlocks := s.deadlocks()

	var mu sync.Mutex
	fences := map[int][]int64{}
	var ids atomic.Uint64
	var wg sync.WaitGroup
	for i := range sessions * callers {
		wg.Go(func() {
			random := rand.New(rand.NewPCG(1, uint64(i)))
			for range each {
				key := random.IntN(keys)
				mu.Lock()
				earlier := slices.Max(append([]int64{base(key)}, fences[key]...))
				mu.Unlock()
				answer, err := all[i%sessions].Try(s.ctx, locker.Claim{ID: locker.ClaimID(ids.Add(1)), Key: strconv.Itoa(key), Limit: limit(key), Queue: true})
				assert.NoError(t, err)
				assert.Greater(t, answer.Fence, earlier)
				assert.Equal(t, answer.Fence <= base(key)+int64(limit(key)), answer.Standing == locker.Held)
				mu.Lock()
				fences[key] = append(fences[key], answer.Fence)
				mu.Unlock()
			}
		})
	}
	wg.Wait()

	for key, given := range fences {
		slices.Sort(given)
		for i, fence := range given {
			require.Equal(t, base(key)+int64(i)+1, fence, "key %d", key)
		}
	}
	assert.Positive(t, crowded.Load(), "statements with several claims on one key")
	assert.Equal(t, deadlocks, s.deadlocks(), "deadlocks, even those that were retried")
}

func TestNewKeysThatJoinTogetherHaveOneHolderEach(t *testing.T) {
	const sessions, claims, keys, rounds = 6, 3, 10, 5
	s := newFixtureOn(t, shared)
	var all []locker.Session
	for range sessions {
		all = append(all, s.session(s.gorm()))
	}
	var ids atomic.Uint64
	var holders atomic.Int64
	for round := range rounds {
		var wg sync.WaitGroup
		for _, i := range rand.Perm(sessions * claims * keys) {
			wg.Go(func() {
				key := fmt.Sprint(i/sessions%keys, "-", round)
				answer, err := all[i%sessions].Try(s.ctx, locker.Claim{ID: locker.ClaimID(ids.Add(1)), Key: key, Limit: 1, Queue: true})
				assert.NoError(t, err)
				if answer.Standing == locker.Held {
					holders.Add(1)
				}
			})
		}
		wg.Wait()
	}
	assert.EqualValues(t, keys*rounds, holders.Load())
	assert.EqualValues(t, sessions*claims*keys*rounds, s.number("SELECT COUNT(DISTINCT lock_key, fence) FROM joblock WHERE max_holders > 0"))
	assert.Zero(t, s.number("SELECT COUNT(*) FROM (SELECT 1 FROM joblock WHERE lock_key <> '' GROUP BY lock_key "+
		"HAVING MAX(IF(claim = '', fence, 0)) <> MAX(IF(claim = '', 0, fence))) wrong"), "keys whose own row lacks their last fence")
}

// storeErrors counts the failed calls that a Locker rides out.
type storeErrors struct{ atomic.Int64 }

func (n *storeErrors) Observe(_ context.Context, e locker.Event) {
	if e.Kind == locker.EventStoreError {
		n.Add(1)
	}
}

func TestOverlappingBatchesKeepEveryLimitAndNeverFail(t *testing.T) {
	const lockers, callers, each, keys = 8, 16, 8, 12
	s := newFixtureOn(t, shared)
	var failures storeErrors
	var inside, fences [keys]atomic.Int64
	var grants atomic.Int64
	job := func(key, limit int) func(context.Context) error {
		return func(ctx context.Context) error {
			defer inside[key].Add(-1)
			assert.LessOrEqual(t, inside[key].Add(1), int64(limit), "holders of key %d", key)
			if lease, _ := locker.FromContext(ctx); limit == 1 {
				assert.Less(t, fences[key].Swap(lease.Fence()), lease.Fence())
			}
			grants.Add(1)
			time.Sleep(time.Millisecond)
			return nil
		}
	}
	deadlocks := s.deadlocks()

	var wg sync.WaitGroup
	for i := range lockers {
		l := s.open(locker.WithTTL(longTTL), locker.WithObserver(&failures))
		for j := range callers {
			wg.Go(func() {
				random := rand.New(rand.NewPCG(uint64(i), uint64(j)))
				for range each {
					key := random.IntN(keys)
					limit := 1 + key%3*2
					opts := []locker.LockOption{locker.Limit(limit)}
					if random.IntN(3) == 0 {
						opts = append(opts, locker.SkipIfBusy(), locker.WaitAtMost(time.Duration(random.IntN(3))*5*time.Millisecond))
					}
					assert.NoError(t, l.Do(s.ctx, strconv.Itoa(key), job(key, limit), opts...))
				}
			})
		}
	}
	wg.Wait()
	assert.Zero(t, failures.Load())
	s.awaitInLine(0)
	t.Logf("%d grants, %d deadlocks retried", grants.Load(), s.deadlocks()-deadlocks)
}
