package gormlock

import (
	"context"
	"time"
)

// Work that a brief lease can do without is put off, so that it costs only its
// two commits and a read.
const (
	wakeLockDelay = 10 * time.Millisecond // until a claim on an uncontended key gets its wake lock
	sinceDelay    = 50 * time.Millisecond // until the row of a claim that waited says when it was admitted
)

func (w *batchWorker) planWakeLock(claim *claimState, contended bool) {
	if !claim.wakeLockDue.IsZero() {
		return
	}
	w.deferred[claim] = true
	claim.wakeLockDue = time.Now()
	if !contended {
		claim.wakeLockDue = claim.wakeLockDue.Add(wakeLockDelay)
	}
}

func (w *batchWorker) doDeferred(ctx context.Context, c conn) error {
	var needWakeLock []*claimState
	var needSince []rowID
	now := time.Now()
	for claim := range w.deferred {
		if now.Before(claim.wakeLockDue) {
			continue
		}
		if !w.wakeLocks[claim] {
			needWakeLock = append(needWakeLock, claim)
		}
		if !claim.admittedAt.IsZero() {
			if now.Sub(claim.admittedAt) < sinceDelay {
				continue
			}
			needSince = append(needSince, claim.rowID)
			claim.admittedAt = time.Time{}
		}
		delete(w.deferred, claim)
	}
	if err := w.releaseDoneLocks(ctx, c); err != nil {
		return err
	}
	if err := w.acquireWakeLocks(ctx, c, needWakeLock); err != nil {
		return err
	}
	return c.update(ctx, needSince, "since="+after(-sinceDelay))
}
