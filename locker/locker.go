package locker

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/joblock/joblock/internal/timing"
)

// A Locker takes leases on keys in one [Store]. It is safe for concurrent use,
// and a process needs only one.
type Locker struct {
	id          string
	holder      string
	kind        string
	session     Session
	givenLogger *slog.Logger
	logger      *slog.Logger // this and observer never block for long, nor panic
	observer    Observer
	timeout     time.Duration // for one call to the store

	tryTimeouts     *timing.Timeouts // Close ends these at once
	releaseTimeouts *timing.Timeouts
	ttl             atomic.Int64 // the lease time that the store last granted
	lastStoreError  atomic.Pointer[error]
	lastFailure     atomic.Pointer[time.Time] // nil unless an outage has been logged, and its end has not

	renewNow     chan struct{}
	renewing     sync.Mutex     // one Renew at a time
	renewer      sync.WaitGroup // the loop that renews, and its reports
	stopRenewing context.CancelFunc

	open       context.Context // ends, under mu, when Close begins
	beginClose context.CancelFunc
	drained    chan struct{} // closed when, after that, sessionUsers reaches 0
	close      func() error

	// mu also guards every queue, claim and Lease. The store, the logger and
	// the observer are never called under it, so none can delay a deadline.
	mu            sync.Mutex
	sessionUsers  int // claims and calls that need the session
	lastID        ClaimID
	queues        map[string]*queue
	claims        map[ClaimID]*claim // those that are not abandoned
	deadlineTimer *time.Timer
	nextDeadline  time.Time // when deadlineTimer fires; zero if it is not set
}

// TTL returns the lease time that the store grants. ZooKeeper may grant
// another than [WithTTL] asked for.
func (l *Locker) TTL() time.Duration { return time.Duration(l.ttl.Load()) }

// Logger returns the logger that [WithLogger] set.
func (l *Locker) Logger() *slog.Logger { return l.givenLogger }

// Close fails waiters and cancels holders with [ErrClosed], then waits up to
// one lease time for the holders to unlock, and frees the keys of those that
// have not. Keys that it cannot free in the store run out there.
//
// It is safe to call twice, and never closes a client that the user passed in.
func (l *Locker) Close() error { return l.close() }

func (l *Locker) shutDown() error {
	l.mu.Lock()
	l.sessionUsers++ // so that drained is closed even if there is no other user
	l.beginClose()
	for _, q := range l.queues {
		l.failAllLocked(q, keyError(q.key, ErrClosed))
	}
	for _, c := range l.claims {
		if !c.isPending() {
			c.lease.endLocked(ErrClosed)
		}
	}
	l.dropSessionUserLocked()
	l.mu.Unlock()

	<-l.drained
	l.stopRenewing()
	l.renewer.Wait()
	l.deadlineTimer.Stop()
	if err := l.session.Close(); err != nil {
		return fmt.Errorf("joblock: close %s store: %w", l.kind, err)
	}
	return nil
}

func (l *Locker) dropSessionUserLocked() {
	l.sessionUsers--
	if l.isClosing() && l.sessionUsers == 0 {
		close(l.drained)
	}
}

// useSession runs fn while the session is sure to stay open. That is still so during
// Close, so that a holder which is finishing can write its mark.
func (l *Locker) useSession(fn func() error) error {
	l.mu.Lock()
	if l.isClosing() && l.sessionUsers == 0 {
		l.mu.Unlock()
		return ErrClosed
	}
	l.sessionUsers++
	l.mu.Unlock()
	defer func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.dropSessionUserLocked()
	}()
	return fn()
}

func (l *Locker) isClosing() bool { return l.open.Err() != nil }

// signal leaves a wake-up in ch, whose capacity is 1, unless one is there.
func signal(ch chan struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}
