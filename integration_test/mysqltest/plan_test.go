package mysqltest

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/locker"
)

// A statement that scans locks every row, so that one slow key stops them all.
func TestStatementsReachTheirRowsByThePrimaryKey(t *testing.T) {
	for _, c := range []struct{ claims, keys, keyLen int }{{1, 1, 4}, {3, 3, 4}, {1000, 1, 1024}, {1000, 1000, 1024}} {
		t.Run(fmt.Sprintf("%d claims on %d keys of %d bytes", c.claims, c.keys, c.keyLen), func(t *testing.T) {
			s := newFixtureOn(t, shared)
			var mu sync.Mutex
			longest := map[string]string{} // of each kind
			session := s.session(s.tapped(func(st *statement) {
				mu.Lock()
				defer mu.Unlock()
				assert.Less(t, len(st.text), 8<<20, "the max_allowed_packet that Check asks for")
				kind, _, named := strings.Cut(strings.Replace(st.text, "'[[", "X'", 1), "X'") // up to the first key
				if named && !st.is("INSERT") && len(st.text) > len(longest[kind]) {
					longest[kind] = st.text
				}
			}))
			claims := make([]locker.Claim, c.claims)
			forAll := func(fn func(*locker.Claim) error) {
				var wg sync.WaitGroup
				for i := range claims {
					wg.Go(func() { assert.NoError(t, fn(&claims[i])) })
				}
				wg.Wait()
			}
			join := func(claim *locker.Claim) error {
				answer, err := session.Try(s.ctx, *claim)
				claim.Fence, claim.Held = answer.Fence, answer.Standing == locker.Held
				return err
			}
			for i := range claims {
				claims[i] = locker.Claim{ID: locker.ClaimID(i + 1), Key: fmt.Sprintf("%0*d", c.keyLen, i%c.keys), Limit: locker.MaxLimit, Queue: true}
			}

			forAll(join)
			renewal, err := session.Renew(s.ctx, claims)
			require.NoError(t, err)
			require.Empty(t, renewal.Lost)
			require.NoError(t, session.Revoke(s.ctx, claims[0].Key))
			forAll(func(claim *locker.Claim) error { return session.Release(s.ctx, *claim) })
			claims = claims[:min(len(claims), 3)]
			forAll(join) // a statement on one row has no plan unless the row is there

			mu.Lock()
			defer mu.Unlock()
			explained := map[string]bool{}
			for kind, text := range longest {
				if kind[:6] == "SELECT" && !strings.HasPrefix(kind, reading) { // the sweep's pages, which lock nothing
					continue
				}
				for _, step := range s.table(s.adminDB, "EXPLAIN FORMAT=TRADITIONAL "+text) {
					if step["table"] == "joblock" {
						explained[kind[:6]] = true
						assert.Equal(t, "PRIMARY", step["key"], "%s: %v", kind, step)
						assert.Contains(t, []string{"const", "eq_ref", "ref", "range"}, step["type"], "%s: %v", kind, step)
					}
				}
			}
			assert.Equal(t, map[string]bool{"SELECT": true, "UPDATE": true, "DELETE": true}, explained)
		})
	}
}

// The names of a batch pass through a temporary table, whose columns the server types by itself.
func TestOneBatchTellsSimilarKeysApart(t *testing.T) {
	s := newFixture(t)
	session := s.session(s.gorm())
	var claims []locker.Claim
	for i, key := range []string{"a", "A", "á", "a ", "a\x00", "a\x00\x00", "1", "01", "'", "\\", "\xff", strings.Repeat("a", 1024)} {
		claim := locker.Claim{ID: locker.ClaimID(1 + i*i), Key: key, Limit: 1}
		answer, err := session.Try(s.ctx, claim)
		require.NoError(t, err)
		require.Equal(t, locker.Held, answer.Standing, "%q", key)
		claim.Fence, claim.Held = answer.Fence, true
		claims = append(claims, claim)
	}
	s.exec("UPDATE joblock SET expires = UTC_TIMESTAMP() + INTERVAL 100 SECOND WHERE max_holders > 0")
	_, err := session.Renew(s.ctx, claims)
	require.NoError(t, err)
	assert.EqualValues(t, len(claims), s.number("SELECT COUNT(*) FROM joblock WHERE max_holders > 0 AND expires > UTC_TIMESTAMP() + INTERVAL 200 SECOND"))
}
