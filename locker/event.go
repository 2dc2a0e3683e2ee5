package locker

import (
	"context"
	"time"
)

// An Observer is told what a Locker does. Observe is called from many
// goroutines, and should be quick: the work waits for it, for half a second at
// most. A panic in it is logged. The context has the values of the caller's, and
// may have ended.
type Observer interface {
	Observe(ctx context.Context, e Event)
}

// ObserverFunc makes an [Observer] of a function.
type ObserverFunc func(ctx context.Context, e Event)

// Observe calls f.
func (f ObserverFunc) Observe(ctx context.Context, e Event) { f(ctx, e) }

// An Event is one thing that happened. Later versions may add fields and kinds.
type Event struct {
	Kind     EventKind
	Key      string // empty for a store error that is about no one key
	Fence    int64
	Duration time.Duration
	Err      error
	Tick     time.Time
	Ran      bool
	Missed   int64
	Queue    string
	Waiting  int
	Halted   int
}

// EventKind says what happened, and which fields of the [Event] are set.
type EventKind string

// Each EventWait is followed by one EventGrant, EventSkip or EventGiveUp, and
// each EventGrant by one EventRelease. Events are dropped only while 10,000 calls of
// the observer have failed to return.
const (
	EventWait       EventKind = "wait"        // a caller asks for Key
	EventGrant      EventKind = "grant"       // it has the lease with Fence, after Duration
	EventSkip       EventKind = "skip"        // it skips its job, after Duration
	EventGiveUp     EventKind = "give_up"     // it fails with Err, after Duration
	EventLoss       EventKind = "loss"        // the lease with Fence ended early, with Err, an ErrLost
	EventRelease    EventKind = "release"     // the lease with Fence gives up its key, after Duration
	EventJob        EventKind = "job"         // a job returned Err, after Duration
	EventTick       EventKind = "tick"        // Once returned Ran and Err for Tick, after Duration
	EventMissed     EventKind = "missed"      // a scheduled job has Missed ticks, the last of them Tick; Err says why
	EventStoreError EventKind = "store_error" // a call to the store failed with Err
	EventBacklog    EventKind = "backlog"     // in asynq's Queue, Waiting tasks wait, the oldest for Duration, and Halted keys are halted
)

// Observe passes e to the observer that [WithObserver] set, if there is one. It
// is for packages that build on a Locker.
func (l *Locker) Observe(ctx context.Context, e Event) {
	if l.observer != nil {
		l.observer.Observe(ctx, e)
	}
}

func (l *Locker) observeFor(r *request, e Event) {
	if !r.Unobserved {
		l.Observe(r.ctx, e)
	}
}
