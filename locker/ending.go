package locker

import (
	"errors"
	"fmt"
	"time"
)

// end is the one way in which a lease ends before Unlock. It cancels the
// holder, who then has one lease time to unlock before the key is freed for
// it; the claim is renewed meanwhile, if it can be. It needs mu, and reports
// whether the lease was live.
func (l *Lease) end(cause error) bool {
	if l.cause != nil || l.freed {
		return false
	}
	l.cause = cause
	l.stop(cause)
	l.timer = time.AfterFunc(l.locker.TTL(), func() {
		_, _ = l.unlock() // reported as a store error
	})
	return true
}

// stop cancels the lease's contexts and its timer. It needs mu.
func (l *Lease) stop(cause error) {
	if l.timer != nil {
		l.timer.Stop()
	}
	if l.cancel != nil {
		l.cancel(cause)
	}
	if l.request.stopJob != nil {
		l.request.stopJob(cause)
	}
}

// lostError needs mu.
func (l *Lease) lostError() error {
	switch {
	case l.cause == nil:
		return nil
	case errors.Is(l.cause, ErrLost):
		return keyError(l.Key(), l.cause)
	}
	return keyError(l.Key(), fmt.Errorf("%w: %w", ErrLost, l.cause))
}

// reportLoss follows a call of end that returned true, outside mu.
func (l *Lease) reportLoss() {
	ctx := l.request.ctx
	l.locker.logger.WarnContext(ctx, "joblock: a lease ended before its job did", "key", l.Key(), "cause", l.cause)
	l.locker.observeFor(l.request, Event{Kind: EventLoss, Key: l.Key(), Fence: l.fence, Err: l.cause})
}
