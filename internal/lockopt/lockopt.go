// Package lockopt has the settings behind locker's LockOption, so that this
// module's middleware can read the options that it is given.
package lockopt

import (
	"context"
	"errors"
	"time"
)

// ErrTickSkipped from the function that is given to Once says that it did not run the job after all.
var ErrTickSkipped = errors.New("joblock: the tick was skipped")

// Settings are the result of applying lock options.
type Settings struct {
	Limit   int
	Bounded bool          // give up after Wait
	Wait    time.Duration // how long to wait for a busy key, if Bounded
	Hold    time.Duration // zero for no limit
	Skip    bool
	Label   string
	Invalid error // a mistake in one of the options

	// No public option sets the rest.

	BusyIsSkip bool // the caller will skip its job on ErrBusy, and the observer is told so
	Unobserved bool // the observer hears nothing of this lease

	// With QuickUnlock, Do waits at most UnlockWait for the store to confirm its release.
	QuickUnlock bool
	UnlockWait  time.Duration
}

// Apply returns the default settings, changed by opts.
func Apply[Option ~func(*Settings)](opts []Option) Settings {
	s := Settings{Limit: 1}
	for _, opt := range opts {
		opt(&s)
	}
	return s
}

// QuickUnlockWait returns how long a caller with this context waits for its
// release, if not in full. It leaves half of the time before the deadline.
func (s Settings) QuickUnlockWait(ctx context.Context) (wait time.Duration, ok bool) {
	if !s.QuickUnlock || ctx.Err() != nil {
		return 0, false
	}
	if deadline, ok := ctx.Deadline(); ok {
		return min(s.UnlockWait, time.Until(deadline)/2), true
	}
	return s.UnlockWait, true
}
