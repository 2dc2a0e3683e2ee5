package locker

import (
	"fmt"
	"time"
)

// watchDeadlineLocked has the Locker's one timer fire no later than c's deadline.
func (l *Locker) watchDeadlineLocked(c *claim) {
	if l.nextDeadline.IsZero() || c.deadline.Before(l.nextDeadline) {
		l.nextDeadline = c.deadline
		l.deadlineTimer.Reset(time.Until(c.deadline))
	}
}

// checkDeadlines cancels every holder that is overdue before it reports any, so
// that a slow logger or observer delays none.
func (l *Locker) checkDeadlines() {
	var ended []*Lease
	l.mu.Lock()
	l.nextDeadline = time.Time{}
	for _, c := range l.claims {
		if c.loseIfOverdueLocked() {
			ended = append(ended, c.lease)
		}
		if c.state == leased {
			l.watchDeadlineLocked(c)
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
	lease := c.lease
	ended := c.loseIfOverdueLocked()
	l.mu.Unlock()
	if ended {
		lease.reportLoss()
	}
}

// loseIfOverdueLocked reports whether it has ended the lease on c, for want of a
// renewal in time.
func (c *claim) loseIfOverdueLocked() bool {
	if c.state != leased || time.Until(c.deadline) > 0 {
		return false
	}
	cause := fmt.Errorf("%w: not renewed in time", ErrLost)
	if err := c.locker.StoreErr(); err != nil {
		cause = fmt.Errorf("%w; the store's last error: %w", cause, err)
	}
	return c.loseLocked(cause)
}
