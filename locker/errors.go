package locker

import (
	"errors"
	"fmt"
)

var (
	// ErrBusy means that the key is held, or promised to an earlier waiter.
	// An outage of the store is never reported as ErrBusy.
	ErrBusy = errors.New("joblock: key is busy")

	// ErrLost means that a lease ended before its holder unlocked it.
	ErrLost = errors.New("joblock: lease lost")

	// ErrRevoked is the ErrLost of a lease that [Locker.Revoke] ended.
	ErrRevoked = fmt.Errorf("%w: revoked", ErrLost)

	// ErrHeldTooLong is the ErrLost of a lease that [HoldAtMost] ended.
	ErrHeldTooLong = fmt.Errorf("%w: held for longer than HoldAtMost allows", ErrLost)

	// ErrClosed means that the Locker has been closed.
	ErrClosed = errors.New("joblock: locker is closed")

	// ErrInvalidKey means that a key is empty or longer than [MaxKeyLen], or that
	// [Locker.DoAll] was given no keys or more than [MaxKeys].
	ErrInvalidKey = errors.New("joblock: invalid key")

	// ErrNested means that the context already carries a live lease on the
	// key from the same Locker, so that waiting might never end.
	ErrNested = errors.New("joblock: the caller already holds the key")

	// ErrRefused marks a store error that waiting cannot mend, such as a wrong
	// password or a missing right. Calls that ride out an outage fail on it.
	ErrRefused = errors.New("the store refuses the request")

	// ErrTickAhead means that [Locker.Once] was given a tick more than
	// [MaxTickLead] ahead of the store's clock.
	ErrTickAhead = errors.New("joblock: tick is far ahead of the store's clock")

	// ErrNotRun in the error of a job under [Locker.Once] says that the job
	// could not do its work here, and leaves its tick to the next caller.
	ErrNotRun = errors.New("joblock: the tick has not been run")

	errGone      = fmt.Errorf("%w: the store no longer has it", ErrLost)
	errLateGrant = errors.New("the store granted the key too late for the lease to be of use")
	errAborted   = errors.New("joblock: job panicked or ended its goroutine")
)

func keyError(key string, err error) error {
	return fmt.Errorf("%w (key %q)", err, key)
}

func storeError(doing, key string, err error) error {
	return fmt.Errorf("joblock: %s %q: %w", doing, key, err)
}
