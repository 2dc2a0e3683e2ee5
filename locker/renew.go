package locker

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"
)

// renewBatch is the most claims in one call to Renew.
const renewBatch = 1000

// RenewalInterval is how often a Locker renews, unless its store asks for sooner.
// It is short even with a long lease time, so that a holder soon hears of a
// revocation, and soon takes its lease up again on a server that has forgotten it.
func RenewalInterval(ttl time.Duration) time.Duration { return min(ttl/5, 2*time.Second) }

func (r Renewal) interval() time.Duration { return cmp.Or(r.Next, RenewalInterval(r.TTL)) }

// keepRenewing is the one loop that renews every claim, held or waiting. It leaves
// logging and observing to other goroutines, so that neither can delay it.
func (l *Locker) keepRenewing(ctx context.Context, pause time.Duration) {
	failures := 0
	for {
		select {
		case <-time.After(pause):
		case <-l.renewNow:
		case <-ctx.Done():
			return
		}
		next, err := l.renewAll(ctx)
		if err == nil {
			failures, pause = 0, time.Until(next)
			if l.noteRenewal() {
				l.renewer.Go(func() { l.logger.Info("joblock: the store answers again", "store", l.kind) })
			}
		} else if ctx.Err() == nil {
			failures++
			pause = l.backoff(failures)
			isFirst := l.noteFailure(err)
			l.renewer.Go(func() { l.reportStoreError(ctx, "", err, isFirst) })
		}
	}
}

// renewAll returns when to renew again.
func (l *Locker) renewAll(ctx context.Context) (next time.Time, err error) {
	l.mu.Lock()
	claims := slices.Collect(maps.Values(l.claims))
	if len(claims) > renewBatch { // if the store is slow, or fails half way, the most urgent have been served
		slices.SortFunc(claims, func(a, b *claim) int { return a.deadline.Compare(b.deadline) })
	}
	l.mu.Unlock()

	first := claims[:min(len(claims), renewBatch)] // sent even if it is empty
	renewal, err := l.renew(ctx, first)
	if err != nil {
		return next, err
	}
	next = time.Now().Add(renewal.interval())
	for batch := range slices.Chunk(claims[len(first):], renewBatch) {
		if _, err := l.renew(ctx, batch); err != nil {
			return next, err
		}
	}
	return next, nil
}

// renew makes one call to the store.
func (l *Locker) renew(ctx context.Context, claims []*claim) (Renewal, error) {
	l.renewing.Lock()
	defer l.renewing.Unlock()
	var sent []Claim
	l.mu.Lock()
	for _, c := range claims {
		if c.state < releasing && c.fence != 0 {
			c.takeLabelLocked()
			sent = append(sent, c.forStoreLocked())
		}
	}
	l.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, l.timeout)
	defer cancel()
	renewal, err := l.session.Renew(ctx, sent)
	if errors.Is(err, ErrRefused) { // the pending claims try, and so their callers find out
		for _, c := range claims {
			signal(c.wake)
		}
	}
	if err != nil {
		return renewal, err
	}
	l.ttl.Store(int64(renewal.TTL))
	for _, lease := range l.applyRenewal(sent, renewal) {
		l.renewer.Go(lease.reportLoss)
	}
	return renewal, nil
}

// applyRenewal returns the leases that it ended.
func (l *Locker) applyRenewal(sent []Claim, renewal Renewal) (ended []*Lease) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, was := range sent {
		c := l.claims[was.ID]
		if c == nil || c.fence != was.Fence || slices.Contains(renewal.Missed, was.ID) {
			continue
		}
		gone, wasLive := slices.Contains(renewal.Lost, c.id), false
		switch {
		case c.isPending() && (gone || !time.Now().Before(c.deadline)):
			// A waiter that ran out may be back in line under a new fence, by a Try whose
			// reply was lost. Renewing that must not make the old fence's admission good.
			c.setPlaceLocked(0, c.admittedFence)
			signal(c.wake)
		case !gone:
			c.extendLocked(renewal.Term)
			if c.state == leased {
				l.watchDeadlineLocked(c)
			}
			if !c.isPending() && slices.Contains(renewal.Revoked, c.id) {
				wasLive = c.lease.endLocked(ErrRevoked)
			}
		case c.state == leased && !was.Held:
			// It was granted while this renewal was under way. A store that
			// restores forgotten holders, but not waiters, must be asked again.
			signal(l.renewNow)
		default:
			c.fence = 0
			wasLive = c.loseLocked(errGone)
		}
		if wasLive {
			ended = append(ended, c.lease)
		}
	}
	return ended
}
