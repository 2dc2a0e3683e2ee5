package timing

import (
	"context"
	"sync/atomic"
	"time"
)

// Timeouts bounds many brief calls with few timers, by giving calls that start
// close together the same context. A timer for each call would add a third to
// the cost of an uncontended lock.
type Timeouts struct {
	parent  context.Context
	timeout time.Duration
	current atomic.Pointer[sharedContext]
}

type sharedContext struct {
	ctx        context.Context
	shareUntil time.Time
	_          context.CancelFunc // never called: some call may be using ctx until it ends
}

// NewTimeouts returns a source of contexts that end after timeout, or with parent.
func NewTimeouts(parent context.Context, timeout time.Duration) *Timeouts {
	return &Timeouts{parent: parent, timeout: timeout}
}

// Context returns a context that has at least 31/32 of the timeout left.
func (t *Timeouts) Context() context.Context {
	c := t.current.Load()
	if c == nil || time.Until(c.shareUntil) <= 0 {
		now := time.Now()
		ctx, cancel := context.WithDeadline(t.parent, now.Add(t.timeout))
		c = &sharedContext{ctx, now.Add(t.timeout / 32), cancel}
		t.current.Store(c)
	}
	return c.ctx
}
