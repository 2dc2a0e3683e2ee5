package gormlock

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"
)

const (
	selectRowIDs = "SELECT lock_key,claim FROM %s FORCE INDEX (PRIMARY) WHERE lock_key IN (%s)"
	skipLocked   = " FOR UPDATE SKIP LOCKED"

	// stuckAfter is how long a row must stay locked not to be taken for another
	// Locker's statement, whose commit may be slow.
	stuckAfter = 300 * time.Millisecond
	checkFor   = 10 * time.Second
)

var errBlocked = errors.New("an open transaction has locked one of the key's rows in the lock table")

// lockedRows is what a connection knows of rows that someone's open transaction
// has locked, and that would hold up every statement which included one. Looking
// for them costs two reads, so it is done only for a while after a sign of one.
type lockedRows struct {
	checkUntil time.Time
	stuck      map[rowID]bool
}

func (l *lockedRows) isChecking() bool { return time.Now().Before(l.checkUntil) }

func (l *lockedRows) startChecking() {
	if !l.isChecking() {
		l.stuck = map[rowID]bool{}
	}
	l.checkUntil = time.Now().Add(checkFor)
}

// stuckRows returns those of the keys' rows that stay locked.
func (c conn) stuckRows(ctx context.Context, keys []string) (map[rowID]bool, error) {
	if !c.locked.isChecking() || len(keys) == 0 {
		return nil, nil
	}
	locked, err := c.lockedNow(ctx, keys)
	if err != nil {
		return nil, err
	}
	known := c.locked.stuck
	maps.DeleteFunc(known, func(id rowID, _ bool) bool { return !locked[id] && slices.Contains(keys, id.key) })
	anyIsNew := func() bool {
		return slices.ContainsFunc(slices.Collect(maps.Keys(locked)), func(id rowID) bool { return !known[id] })
	}
	for began := time.Now(); anyIsNew() && time.Since(began) < stuckAfter; {
		time.Sleep(stuckAfter / 20)
		stillLocked, err := c.lockedNow(ctx, keys)
		if err != nil {
			return nil, err
		}
		maps.DeleteFunc(locked, func(id rowID, _ bool) bool { return !stillLocked[id] })
	}
	maps.Copy(known, locked)
	return locked, nil
}

func (c conn) lockedNow(ctx context.Context, keys []string) (map[rowID]bool, error) {
	query := fmt.Sprintf(selectRowIDs, c.claims, commaList(keys, literal))
	all, err := c.rowIDs(ctx, query)
	if err != nil {
		return nil, err
	}
	free, err := c.rowIDs(ctx, query+skipLocked)
	locked := map[rowID]bool{}
	for _, id := range all {
		locked[id] = true
	}
	for _, id := range free {
		delete(locked, id)
	}
	return locked, err
}

// failBlockedCalls fails the tries and releases that a stuck row would hold up.
// It also puts off refreshing such a key, which may have to delete that row.
func (w *batchWorker) failBlockedCalls(ctx context.Context, c conn, calls []*call, toRefresh map[string]bool) error {
	writes := append(unfinished(calls, opTry), unfinished(calls, opRelease)...)
	keys := slices.Collect(maps.Keys(toRefresh))
	for _, write := range writes {
		keys = append(keys, write.Req.Key)
	}
	stuck, err := c.stuckRows(ctx, keys)
	blockedKeys := map[string]bool{}
	for id := range stuck {
		blockedKeys[id.key] = true
		if toRefresh[id.key] {
			delete(toRefresh, id.key)
			w.poll(id.key)
		}
	}
	for _, write := range writes {
		if stuck[w.rowOf(write.Req.Claim)] || write.Req.kind == opTry && blockedKeys[write.Req.Key] {
			write.Finish(errBlocked)
		}
	}
	return err
}
