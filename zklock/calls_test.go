package zklock

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestSplitKeepsOrderAndEachRunFitsAMulti(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		sizes := rapid.SliceOfN(rapid.IntRange(1, maxMulti), 1, 50).Draw(t, "sizes")
		runs := split(sizes, func(size int) int { return size })
		require.Equal(t, sizes, slices.Concat(runs...))
		for _, run := range runs {
			total := 0
			for _, size := range run {
				total += size
			}
			require.Positive(t, total)
			require.LessOrEqual(t, total, maxMulti)
		}
	})
}
