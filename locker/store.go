package locker

import (
	"context"
	"log/slog"
	"strconv"
	"time"
)

// A Store keeps, for each key, a line of claims in order of arrival. The
// holders are the front of the line, by the rule in [Line]. A claim that is not
// renewed leaves the line after the lease time, by the store's own clock.
//
// Package lockertest checks an implementation.
type Store interface {
	// Kind names the sort of store, such as "redis". Fences compare only
	// within one kind.
	Kind() string
	// Open checks that the store can be used. After an error nothing is left open.
	Open(ctx context.Context, cfg SessionConfig) (Session, error)
}

// A Session is one Locker's link to a Store. It outlives reconnections.
//
// Its methods are called concurrently, but Renew one call at a time, and so
// are Try and Release of one claim. Replies get lost, so each must be safe to
// repeat. Each returns when its context ends. Errors that waiting cannot mend wrap [ErrRefused].
type Session interface {
	// Try puts the claim at the end of its key's line unless it is in the line
	// already, and says where it stands. After an error it may be in the line.
	Try(ctx context.Context, claim Claim) (Answer, error)
	// Renew extends those of the claims that are still in line. It is called
	// on time even when there are none.
	Renew(ctx context.Context, claims []Claim) (Renewal, error)
	// Release takes the claim out of line for good, even if an earlier Try of
	// it is still on its way to the store.
	Release(ctx context.Context, claim Claim) error
	// Mark raises the key's mark to raiseTo if that is later, and returns the
	// mark and the store's clock. The zero time is no mark. Marks are whole
	// microseconds.
	Mark(ctx context.Context, key string, raiseTo time.Time) (mark, now time.Time, err error)
	// SwapRecord stores r if its key has no record, or one whose Version is one less.
	// It returns the record that is then stored, with the Version 0 if there is none.
	// An r with the Version 0 only reads.
	SwapRecord(ctx context.Context, r Record) (Record, error)
	// Records returns those whose keys begin with prefix.
	Records(ctx context.Context, prefix string) ([]Record, error)
	// List returns the live claims on keys that begin with prefix.
	List(ctx context.Context, prefix string) ([]Entry, error)
	// Revoke flags the key's holders, for their next Renew to report.
	Revoke(ctx context.Context, key string) error
	// Weaknesses describes each server setting that weakens the promises.
	Weaknesses(ctx context.Context) ([]string, error)
	// Close stops the session's goroutines. No call is in flight or follows.
	Close() error
}

// SessionConfig is what a Locker tells its Store.
type SessionConfig struct {
	ID      string        // random, unique to the session: 16 capital letters and digits
	Holder  string        // a name for people
	TTL     time.Duration // the lease time to ask for
	Timeout time.Duration // the longest that one round trip should be given
	Logger  *slog.Logger
	// ReadOnly says that the session will only be asked to list, and must write
	// nothing, not even in Open.
	ReadOnly bool

	// Admit says that a waiting claim has become a holder, and the Locker believes
	// it: a call before then gives the key two holders. A true call may be repeated,
	// be late, or overtake the claim's Answer. It never blocks or calls the Session.
	Admit func(id ClaimID, fence int64)
	// Recheck asks for a Renew now, as when admissions may have been missed.
	// It never blocks.
	Recheck func()
}

// ClaimName returns a name that no other claim of any session has: the session's
// ID, a full stop, and the claim's ID in decimal.
func (c SessionConfig) ClaimName(id ClaimID) string {
	var digits [20]byte
	return c.ID + "." + string(strconv.AppendUint(digits[:0], uint64(id), 10))
}

// A ClaimID tells the claims of one session apart. It is never used twice.
type ClaimID uint64

// A Claim is one attempt to hold a key.
type Claim struct {
	ID    ClaimID
	Key   string
	Limit int   // 1 for an exclusive claim; up to [MaxLimit], or [SharedLimit]
	Queue bool  // stay in line if the key is busy
	Fence int64 // from the latest Answer; 0 before that, and after the claim is found to be gone
	Held  bool  // a lease on this claim is still good
	// Label is for Renew to store and List to return. Once a renewal has had it, it
	// does not change, and Release has it too.
	Label string
}

// Standing is where a claim stands after Try.
type Standing int

const (
	// Held means that the claim holds the key.
	Held Standing = iota + 1
	// Waiting means that the claim is in line. Only for claims that Queue.
	Waiting
	// Busy means that the claim could not enter, and is not in line. Only for
	// claims that do not Queue.
	Busy
	// Paused means that the store cannot tell yet whether the key is free. The
	// claim is not in line.
	Paused
)

// A Term says how long the store is sure to keep a claim.
type Term struct {
	Until time.Time     // on the local monotonic clock, counted from before the request was sent
	TTL   time.Duration // the lease time that the store really grants
}

// An Answer is the result of Try.
type Answer struct {
	Standing Standing
	Term
	// Fence is given on joining the line. It is above 0 and below 2^55. That of an
	// exclusive claim is above those of all the key's earlier claims, and below all later ones.
	Fence int64
	// RetryAfter is when to Try again unless admitted first, such as when a
	// claim ahead may run out. Zero is never.
	RetryAfter time.Duration
}

// A Renewal is the result of Renew. Its Term is for all but the Lost and Missed.
type Renewal struct {
	Term
	Next    time.Duration // when to renew again; zero for [RenewalInterval], and never longer
	Lost    []ClaimID     // no longer in line
	Revoked []ClaimID     // flagged by Revoke
	Missed  []ClaimID     // could not be renewed this time
}

// An Entry is a claim as List finds it.
type Entry struct {
	Key     string
	Session string
	Holder  string
	Label   string
	Fence   int64
	Limit   int
	Since   time.Time // for a holder, when it entered, by the store's clock
	Held    bool
	Revoked bool
}

// A Record is what a store keeps about a scheduled job. Some time after KeepUntil the
// store deletes it, and the key's mark too if that is older than [RecordLife].
type Record struct {
	Key       string
	Version   int64
	Data      []byte // at most a few kilobytes
	KeepUntil time.Time
}
