// Package jobrecord has what the store keeps about a scheduled job. Package locker
// stores and lists it, and package ticks decides what is in it.
package jobrecord

import (
	"context"
	"time"
)

// A Record is stored as JSON.
type Record struct {
	Version   int64     `json:"-"` // 0 if the store has none
	KeepUntil time.Time `json:"-"`

	Spec      string    `json:"spec"`
	Type      string    `json:"type,omitzero"` // of an asynq entry's task
	Target    Target    `json:"target,omitzero"`
	Displaced Displaced `json:"displaced,omitzero"`
	Since     time.Time `json:"since,omitzero"` // when the spec was first seen
	// Settled is the time up to which each tick has been begun or reported as missed.
	Settled time.Time `json:"settled,omitzero"`
	Older   Older     `json:"older,omitzero"`
	Next    time.Time `json:"next,omitzero"`
	Run     Run       `json:"run,omitzero"`
	Missed  Missed    `json:"missed,omitzero"`
	Writer  string    `json:"writer"` // a session, so that it can recognise its write after a lost reply
}

// A Target tells apart jobs that ask for the same key.
type Target struct {
	Name    string `json:"name"`
	Created int64  `json:"created,omitzero"` // of an asynq entry's database, in Unix microseconds
}

// Displaced is the target whose record this was before, and how far it had settled its ticks.
type Displaced struct {
	Target  Target    `json:"target"`
	Settled time.Time `json:"settled"`
}

// Older is the spec that the record's has replaced, which replicas may still have.
type Older struct {
	Spec    string    `json:"spec"`
	Settled time.Time `json:"settled,omitzero"` // as in the record, for the ticks of this spec
	Due     time.Time `json:"due,omitzero"`     // the latest that a replica has come to
}

// A Run is the latest that was begun.
type Run struct {
	Tick     time.Time     `json:"tick,omitzero"`
	Outcome  string        `json:"outcome"` // a locker.Outcome
	Error    string        `json:"error,omitzero"`
	Holder   string        `json:"holder,omitzero"`
	Started  time.Time     `json:"started,omitzero"`
	Duration time.Duration `json:"duration,omitzero"`
}

// Missed counts the ticks that were not run, and describes the latest.
type Missed struct {
	Count  int64     `json:"count"`
	Tick   time.Time `json:"tick"`
	Reason string    `json:"reason"`
}

// A Store is a Locker's access to the records.
type Store interface {
	// Load makes one call to the store.
	Load(ctx context.Context, key string) (Record, error)
	// Save replaces the record that r was made from, and otherwise returns the newer
	// one that is stored. It rides out an outage until ctx ends.
	Save(ctx context.Context, key string, r Record) (stored Record, saved bool, err error)
	// Mark returns the key's mark and the store's clock, in one call to the store.
	Mark(ctx context.Context, key string) (mark, now time.Time, err error)
	// Holder is the Locker's name.
	Holder() string
}
