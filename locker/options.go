package locker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/joblock/joblock/internal/lockopt"
)

// Limits on input. Anything past them is refused.
const (
	MaxKeyLen    = 1024           // bytes in a key
	MaxKeys      = 100            // keys in one call of [Locker.DoAll]
	MaxLabelLen  = 255            // bytes in a [Label]
	MaxHolderLen = 255            // bytes in a holder's name
	MaxLimit     = 1000           // the n of [Limit]
	MinTTL       = time.Second    // the shortest lease time
	MaxTTL       = 24 * time.Hour // the longest lease time
)

// DefaultTTL is the lease time unless [WithTTL] sets another.
const DefaultTTL = 10 * time.Second

// An Option configures [Open].
type Option func(*config)

type config struct {
	ttl          time.Duration
	holder       string
	logger       *slog.Logger
	observer     Observer
	waitForStore bool
	readOnly     bool
}

// WithTTL sets the lease time: how long a dead holder keeps its key. It does
// not bound a job, since leases renew themselves.
func WithTTL(d time.Duration) Option { return func(c *config) { c.ttl = d } }

// WithHolder sets the name that [Locker.List] shows. The default is host:pid.
// It is never an identity: Lockers with the same name exclude each other.
func WithHolder(name string) Option { return func(c *config) { c.holder = name } }

// WithLogger sets the logger, which is silent unless something needs
// attention. The default is [slog.Default].
func WithLogger(l *slog.Logger) Option { return func(c *config) { c.logger = l } }

// WithObserver has o told of every [Event].
func WithObserver(o Observer) Option { return func(c *config) { c.observer = o } }

// WaitForStore has [Open] try until its context ends, for a worker that may start
// before its store. A mistake that waiting cannot mend, such as a wrong password,
// option or certificate, still fails at once.
func WaitForStore() Option { return func(c *config) { c.waitForStore = true } }

// ReadOnly opens a Locker that only lists. It creates, sweeps and writes nothing, so
// it may be opened on a replica. Calls that would write fail with [ErrRefused].
func ReadOnly() Option { return func(c *config) { c.readOnly = true } }

func newConfig(opts []Option) (config, error) {
	host, _ := os.Hostname() // only for people to read
	c := config{ttl: DefaultTTL, holder: fmt.Sprintf("%.200s:%d", host, os.Getpid()), logger: slog.Default()}
	for _, opt := range opts {
		opt(&c)
	}
	switch {
	case c.ttl < MinTTL || c.ttl > MaxTTL:
		return c, fmt.Errorf("joblock: WithTTL(%v): the lease time must be at least %v and at most %v", c.ttl, MinTTL, MaxTTL)
	case c.holder == "" || len(c.holder) > MaxHolderLen:
		return c, fmt.Errorf("joblock: WithHolder: the name has %d bytes, and must have 1 to %d", len(c.holder), MaxHolderLen)
	case c.logger == nil:
		return c, errors.New("joblock: WithLogger: the logger is nil; for silence use slog.New(slog.DiscardHandler)")
	}
	return c, nil
}

// A LockOption configures one acquisition.
type LockOption func(*lockopt.Settings)

// WaitAtMost gives up after d with [ErrBusy], or with the store's error if the
// store cannot confirm that the key is busy. Zero is one try.
// A store that has just restarted or failed over can do neither, and its pause is waited out.
func WaitAtMost(d time.Duration) LockOption {
	return func(s *lockopt.Settings) {
		s.Bounded, s.Wait = true, d
		if d < 0 {
			s.Invalid = fmt.Errorf("joblock: WaitAtMost(%v): the time must not be negative", d)
		}
	}
}

// SkipIfBusy makes [Locker.Do], [Locker.Once] and the middlewares return nil
// without running the job if the key is busy: at once, or after [WaitAtMost].
// An outage never causes a skip. Other methods refuse this option.
func SkipIfBusy() LockOption {
	return func(s *lockopt.Settings) { s.Bounded, s.Skip = true, true }
}

// HoldAtMost ends the lease after d with [ErrHeldTooLong], for jobs that may
// hang. The key is freed when the holder unlocks, or one lease time later.
// Under [Locker.Once], d counts from the start of the job.
func HoldAtMost(d time.Duration) LockOption {
	return func(s *lockopt.Settings) {
		s.Hold = d
		if d <= 0 {
			s.Invalid = fmt.Errorf("joblock: HoldAtMost(%v): the time must be above zero", d)
		}
	}
}

// Limit lets up to n hold the key at once. The default is 1. Callers may differ
// in n, and the smallest among the holders and the caller counts, so nobody joins
// a holder whose n is 1.
func Limit(n int) LockOption {
	return func(s *lockopt.Settings) {
		s.Limit = n
		if n < 1 || n > MaxLimit {
			s.Invalid = fmt.Errorf("joblock: Limit(%d): the limit must be from 1 to %d", n, MaxLimit)
		}
	}
}

// Shared lets any number of Shared holders have the key together, but never beside
// an exclusive one. A caller that waits for the key alone keeps later ones out.
// Of Shared and [Limit], the last that is given counts.
func Shared() LockOption { return func(s *lockopt.Settings) { s.Limit = SharedLimit } }

// Label says in [Locker.List] what the lease is for, in up to [MaxLabelLen] bytes. It is
// stored at the first renewal, within two seconds, so it costs a short lease nothing.
func Label(text string) LockOption {
	return func(s *lockopt.Settings) {
		s.Label = text
		if len(text) > MaxLabelLen {
			s.Invalid = fmt.Errorf("joblock: Label: the text has %d bytes, and may have at most %d", len(text), MaxLabelLen)
		}
	}
}

// Validate returns the error that [Locker.Do] would return for this key and
// these options, so that a mistake can be reported at start-up.
func Validate(key string, opts ...LockOption) error {
	return newRequest(context.Background(), key, opts).Invalid
}

func validateKey(key string) error {
	if key == "" || len(key) > MaxKeyLen {
		return fmt.Errorf("%w: it has %d bytes, and must have 1 to %d", ErrInvalidKey, len(key), MaxKeyLen)
	}
	return nil
}
