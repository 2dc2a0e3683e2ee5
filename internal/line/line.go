// Package line has the rule by which every store tells a key's holders from
// its waiters.
package line

// Holders returns how many claims at the front of a line hold the key: those
// with fewer claims ahead of them than their limit, up to the first that has
// not. Claims only join at the back, so a holder stays one until it leaves.
func Holders[C any](claims []C, limit func(C) int) int {
	for ahead, c := range claims {
		if ahead >= limit(c) {
			return ahead
		}
	}
	return len(claims)
}
