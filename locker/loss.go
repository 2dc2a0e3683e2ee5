package locker

import (
	"fmt"
	"time"
)

// watchDeadline has the one loss timer fire no later than c's deadline. It needs mu.
func (l *Locker) watchDeadline(c *claim) {
	if !l.lossDue.IsZero() && !c.deadline.Before(l.lossDue) {
		return
	}
	l.lossDue = c.deadline
	if l.lossTimer == nil {
		l.lossTimer = time.AfterFunc(time.Until(c.deadline), l.checkDeadlines)
	} else {
		l.lossTimer.Reset(time.Until(c.deadline))
	}
}

// checkDeadlines cancels every holder that is overdue before it reports any, so
// that a slow logger or observer delays none.
func (l *Locker) checkDeadlines() {
	var ended []*Lease
	l.mu.Lock()
	l.lossDue = time.Time{}
	for _, c := range l.claims {
		if l.endIfOverdue(c) {
			ended = append(ended, c.lease)
		}
		if c.Held {
			l.watchDeadline(c)
		}
	}
	l.mu.Unlock()
	for _, lease := range ended {
		lease.reportLoss()
	}
}

// checkDeadline does not wait for the timer, which is late in a process that has
// just thawed.
func (l *Locker) checkDeadline(c *claim) {
	l.mu.Lock()
	lease, ended := c.lease, l.endIfOverdue(c)
	l.mu.Unlock()
	if ended {
		lease.reportLoss()
	}
}

// endIfOverdue reports whether it has ended the lease on c, for want of a
// renewal in time. It needs mu.
func (l *Locker) endIfOverdue(c *claim) bool {
	if !c.Held || time.Until(c.deadline) > 0 {
		return false
	}
	cause := fmt.Errorf("%w: not renewed in time", ErrLost)
	if err := l.trouble.last(); err != nil {
		cause = fmt.Errorf("%w; the store's last error: %w", cause, err)
	}
	ended := c.lease.end(cause)
	l.vacate(c)
	return ended
}
