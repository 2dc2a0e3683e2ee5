package zklock

import (
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestEveryKeyHasAValidNameThatKeepsItsPrefixes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		awkward := rapid.OneOf(rapid.Byte(), rapid.SampledFrom([]byte("./%+")))
		key := string(rapid.SliceOfN(awkward, 1, 20).Draw(t, "key"))
		name := escape(key)
		require.Regexp(t, `^[\w%:-][\w%:.-]*$`, name)
		back, err := url.PathUnescape(name)
		require.NoError(t, err)
		require.Equal(t, key, back)
		require.True(t, strings.HasPrefix(name, escape(key[:rapid.IntRange(0, len(key)).Draw(t, "cut")])))
	})
}

func TestRecordSurvivesAnyLabel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := record{revoked: rapid.Bool().Draw(t, "revoked"), since: rapid.Int64Min(0).Draw(t, "since"), holder: rapid.String().Draw(t, "holder")}
		require.Equal(t, r, decode(r.encode()))
	})
}

func TestLineIsInOrderOfSequenceAndHasOnlyClaims(t *testing.T) {
	l := newLine([]string{"A.1-3--2147483648", "note", "B.1-1-0000000012", "C.9-2-0000000010", "x-y-1", "D.2-2-0000000003"})
	var names []string
	for _, p := range l.places {
		names = append(names, p.name)
	}
	assert.Equal(t, []string{"D.2-2-0000000003", "C.9-2-0000000010", "B.1-1-0000000012", "A.1-3--2147483648"}, names)
	assert.Equal(t, 2, slices.IndexFunc(l.places, func(p place) bool { return !p.held }))
	assert.Equal(t, 3, slices.IndexFunc(l.places, place.overflows))
}
