// Package lockopt has the settings behind locker's LockOption, so that this
// module's middleware can read the options that it is given.
package lockopt

import "time"

// Settings are the result of applying lock options.
type Settings struct {
	Limit   int
	Bounded bool          // give up after Wait
	Wait    time.Duration // how long to wait for a busy key, if Bounded
	Hold    time.Duration // zero for no limit
	Skip    bool
	Invalid error // a mistake in one of the options

	// No public option sets the rest.

	BusyIsSkip bool // the caller will skip its job on ErrBusy, and the observer is told so
	Unobserved bool // the observer hears nothing of this lease

	// With QuickUnlock, Do waits for the store to confirm its release for at most
	// UnlockWait, and at most half the time until its context's deadline.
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
