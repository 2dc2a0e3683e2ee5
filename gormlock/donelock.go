package gormlock

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"
)

// An exclusive holder that unlocks takes a done lock before it frees its wake lock,
// and only then deletes its row. A waiter just behind it that finds the done lock
// taken enters at once, without waiting for that commit or reading the line.
const (
	acquireDoneLock = "GET_LOCK('%s',0)"
	isDoneLockTaken = "IS_FREE_LOCK('%s')=0"
	// doneLockLife lets whoever has just read the holder's row still find its done lock.
	doneLockLife = 20 * time.Millisecond
)

// doneLockName has the fence in it, since a claim that has held the key may run out and join the line again.
func doneLockName(claim string, fence int64) string {
	return wakeLockName(fmt.Sprint(claim, " is done with ", fence))
}

// announceDone lets in the waiters just behind those of the claims that are exclusive holders.
func (w *batchWorker) announceDone(ctx context.Context, c conn, claims []*claimState) error {
	var calls []string
	for _, claim := range claims {
		isExclusiveHolder := claim.limit == 1 && claim.heldFence > 0
		if isExclusiveHolder && w.wakeLocks[claim] && w.doneLocks[claim].IsZero() && c.epoch.pause <= 0 {
			w.doneLocks[claim] = time.Now()
			acquire := fmt.Sprintf(acquireDoneLock, doneLockName(claim.claim, claim.heldFence))
			calls = append(calls, c.ifPrimary(acquire), fmt.Sprintf(releaseWakeLock, wakeLockName(claim.claim)))
		}
	}
	return c.callWakeLocks(ctx, calls)
}

// releaseDoneLocks frees their wake locks again too, in case the announcement has failed.
func (w *batchWorker) releaseDoneLocks(ctx context.Context, c conn) error {
	var calls []string
	for claim, taken := range w.doneLocks {
		if time.Since(taken) > doneLockLife {
			delete(w.doneLocks, claim)
			calls = append(calls, fmt.Sprintf(releaseWakeLock, doneLockName(claim.claim, claim.heldFence)),
				fmt.Sprintf(releaseWakeLock, wakeLockName(claim.claim)))
		}
	}
	return c.callWakeLocks(ctx, calls)
}

// dropDone takes from the front of each line the rows of holders that have let the next in.
func (c conn) dropDone(ctx context.Context, lines map[string][]row) error {
	for keys := slices.Collect(maps.Keys(lines)); len(keys) > 0; {
		var firsts []row
		for _, key := range keys {
			if len(lines[key]) > 1 {
				firsts = append(firsts, newLine(lines[key]).rows[0])
			}
		}
		done, err := c.findDone(ctx, firsts)
		if err != nil {
			return err
		}
		keys = nil
		for _, r := range done {
			lines[r.key] = lines[r.key][1:] // newLine has sorted them
			keys = append(keys, r.key)
		}
	}
	return nil
}

// findDone returns those of the rows whose done locks are taken.
func (c conn) findDone(ctx context.Context, rows []row) (done []row, err error) {
	for some := range slices.Chunk(rows, maxWakeLocks) {
		tests := commaList(some, func(r row) string { return fmt.Sprintf(isDoneLockTaken, doneLockName(r.claim, r.fence)) })
		var digits string
		err := c.QueryRowContext(ctx, "SELECT CONCAT("+tests+")").Scan(&digits)
		if serverError(err) != 0 { // there are no named locks
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		for i, digit := range digits {
			if digit == '1' {
				done = append(done, some[i])
			}
		}
	}
	return done, nil
}

// deleteAhead removes the rows of holders that have said that they are done, and have
// not deleted them. They would run out by themselves, so a failure does no harm.
func (c conn) deleteAhead(ctx context.Context, lines snapshot, holder row) {
	if locked, err := c.lockedNow(ctx, []string{holder.key}); err != nil || len(locked) > 0 { // waiting would hold up every renewal
		return
	}
	var done []rowID
	for _, r := range lines.byKey[holder.key].rows[:lines.indexes[holder.rowID]] {
		done = append(done, r.rowID)
	}
	_ = c.delete(ctx, done, fmt.Sprintf(ifFenceBelow, holder.fence))
}
