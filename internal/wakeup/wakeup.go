// Package wakeup says what a waiter must watch, on a store where it finds its own
// turn. One event then wakes about one waiter, however long the line is.
package wakeup

import "github.com/joblock/joblock/locker"

// An Event is what a waiter cannot enter without.
type Event int

const (
	// Leaves is one claim leaving the line.
	Leaves Event = iota
	// Enters is one waiter becoming a holder, or leaving.
	Enters
	// AnyLeaves is any of the claims ahead leaving.
	AnyLeaves
)

// Choose returns the event for a waiter with this limit, and the index of the claim
// that it is about. describe returns a claim's limit, and whether it holds the key.
func Choose[C any](limit int, ahead []C, describe func(C) (limit int, held bool)) (event Event, index int) {
	nearest := len(ahead) - 1
	if limit == 1 { // all must leave, and as a rule the nearest leaves last
		return Leaves, nearest
	}
	for i := nearest; i >= 0; i-- {
		if limit, _ := describe(ahead[i]); limit == 1 {
			return Leaves, i
		}
	}
	for i := nearest; i >= 0; i-- { // a shared waiter enters with the one ahead of it, so it need not say so
		if limit, held := describe(ahead[i]); !held && limit != locker.SharedLimit {
			return Enters, i
		}
	}
	return AnyLeaves, nearest
}
