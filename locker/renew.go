package locker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

// renewBatch is the most claims in one call to Renew.
const renewBatch = 1000

var errGone = fmt.Errorf("%w: the store no longer has it", ErrLost)

// startRenewing runs the one loop that renews every claim, held or waiting.
func (l *Locker) startRenewing(next time.Duration) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	l.stopRenewing = func() {
		cancel()
		<-done
	}
	go func() {
		defer close(done)
		for failures := 0; ; {
			select {
			case <-time.After(next):
			case <-l.renewNow:
			case <-ctx.Done():
				return
			}
			var err error
			if next, err = l.renewAll(ctx); err == nil {
				failures = 0
				l.storeAnswered()
			} else if ctx.Err() == nil {
				failures++
				next = l.backoff(failures)
				l.storeFailed(ctx, "", err)
			}
		}
	}()
}

// renewAll returns when to renew again.
func (l *Locker) renewAll(ctx context.Context) (time.Duration, error) {
	l.mu.Lock()
	pending := make([]*claim, 0, len(l.claims))
	for _, c := range l.claims {
		pending = append(pending, c)
	}
	if len(pending) > renewBatch { // if the store is slow, or fails half way, the most urgent have been served
		slices.SortFunc(pending, func(a, b *claim) int { return a.deadline.Compare(b.deadline) })
	}
	l.mu.Unlock()

	var due time.Time
	for {
		n := min(len(pending), renewBatch)
		next, err := l.renew(ctx, pending[:n])
		if err != nil {
			return 0, err
		}
		if due.IsZero() {
			due = time.Now().Add(next)
		}
		if pending = pending[n:]; len(pending) == 0 {
			return time.Until(due), nil
		}
	}
}

// renew makes one call to the store.
func (l *Locker) renew(ctx context.Context, claims []*claim) (next time.Duration, err error) {
	l.renewing.Lock()
	defer l.renewing.Unlock()
	sent := make([]Claim, 0, len(claims))
	l.mu.Lock()
	now := time.Now()
	for _, c := range claims {
		if !c.retired && c.Fence != 0 {
			claim := c.Claim
			claim.Held = c.Held && now.Before(c.deadline)
			sent = append(sent, claim)
		}
	}
	l.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, l.timeout)
	defer cancel()
	renewal, err := l.session.Renew(ctx, sent)
	if err != nil {
		if errors.Is(err, ErrRefused) { // let the waiters find out
			for _, c := range claims {
				signal(c.wake)
			}
		}
		return 0, err
	}
	l.ttl.Store(int64(renewal.TTL))
	for _, lease := range l.applyRenewal(sent, renewal) {
		lease.reportLoss()
	}
	return renewal.Next, nil
}

// applyRenewal returns the leases that it ended.
func (l *Locker) applyRenewal(sent []Claim, renewal Renewal) (ended []*Lease) {
	lost, revoked, missed := idSet(renewal.Lost), idSet(renewal.Revoked), idSet(renewal.Missed)
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, was := range sent {
		c := l.claims[was.ID]
		if c == nil || c.Fence != was.Fence || missed[was.ID] {
			continue
		}
		switch {
		case !c.won && (lost[c.ID] || !time.Now().Before(c.deadline)):
			// Ask again. A waiter that ran out may be back in line under a new
			// fence, by a Try whose reply was lost: renewing that claim must
			// not make the admission of the old one good.
			c.Fence, c.deadline = 0, time.Time{}
			signal(c.wake)
		case !lost[c.ID]:
			c.extend(renewal.Term)
			if c.Held {
				l.watchDeadline(c)
			}
			if revoked[c.ID] && c.won && c.lease.end(ErrRevoked) {
				ended = append(ended, c.lease)
			}
		case c.Held && !was.Held:
			// It entered while this renewal was under way. A store that
			// restores holders, but not waiters, must be asked again.
			signal(l.renewNow)
		default:
			c.Fence = 0
			if c.lease.end(errGone) {
				ended = append(ended, c.lease)
			}
			l.vacate(c)
		}
	}
	return ended
}

func idSet(ids []ClaimID) map[ClaimID]bool {
	set := make(map[ClaimID]bool, len(ids))
	for _, id := range ids {
		set[id] = true
	}
	return set
}
