package redislock_test

import (
	"strings"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/redislock"
)

func TestListTakesAnyPrefixLiterally(t *testing.T) {
	server := miniredis.RunT(t)
	server.SetTime(time.Now()) // no lease runs out
	s := openSession(t, redislock.New(connect(t, server)))
	const alphabet = "a\\*?[]^-\n\x00\xc3\xa9"
	var keys []string
	for i := range len(alphabet) {
		for j := range len(alphabet) {
			keys = append(keys, alphabet[i:i+1]+alphabet[j:j+1])
		}
	}
	for i, key := range keys {
		try(t, s, locker.Claim{ID: locker.ClaimID(i + 1), Key: key, Limit: 1})
	}
	rapid.Check(t, func(t *rapid.T) {
		prefix := string(rapid.SliceOfN(rapid.SampledFrom([]byte(alphabet)), 0, 3).Draw(t, "prefix"))
		entries, err := s.List(t.Context(), prefix)
		require.NoError(t, err)
		var want, got []string
		for _, key := range keys {
			if strings.HasPrefix(key, prefix) {
				want = append(want, key)
			}
		}
		for _, e := range entries {
			got = append(got, e.Key)
		}
		require.ElementsMatch(t, want, got)
	})
}
