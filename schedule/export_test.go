package schedule

import "time"

// WithClock gives a replica a wall clock of its own.
func WithClock(now func() time.Time) Option { return func(s *Scheduler) { s.now = now } }
