// Package deadline bounds many brief calls with few timers. A timer for each
// call would cost more than the rest of the work on an uncontended lock.
package deadline

import (
	"context"
	"sync/atomic"
	"time"
)

// A Source gives calls that start close together the same context.
type Source struct {
	parent  context.Context
	timeout time.Duration
	current atomic.Pointer[shared]
}

type shared struct {
	ctx   context.Context
	stale time.Time
	_     context.CancelFunc // never called: some call may be using ctx until it ends
}

// NewSource returns a Source of contexts that end after timeout, or with parent.
func NewSource(parent context.Context, timeout time.Duration) *Source {
	return &Source{parent: parent, timeout: timeout}
}

// Context returns a context that has at least 31/32 of the timeout left.
func (s *Source) Context() context.Context {
	c := s.current.Load()
	if c == nil || time.Until(c.stale) <= 0 {
		now := time.Now()
		ctx, cancel := context.WithDeadline(s.parent, now.Add(s.timeout))
		c = &shared{ctx, now.Add(s.timeout / 32), cancel}
		s.current.Store(c)
	}
	return c.ctx
}
