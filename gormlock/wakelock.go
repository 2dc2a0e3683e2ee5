package gormlock

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"
	"time"
)

// A wake lock is a GET_LOCK lock named after a claim. Its owner holds it until the
// claim has left the line, and the next in line waits for it. It only wakes, since a
// broken connection frees it too. Where one is missing or not offered, waiters poll.
//
// A waiter with a limit above 1 also holds an entry lock, until it enters or leaves.
const (
	maxWakeLocks = 1000 // on one connection; the server searches them one by one
	maxListeners = 8    // each takes a connection

	acquireWakeLock = "GET_LOCK('%[1]s',1)" // it waits, since a listener may have it for an instant
	// The server may keep a broken connection, and its wake locks, long after we gave up on it.
	reacquireWakeLock = "GET_LOCK('%[1]s',0)"
	releaseWakeLock   = "RELEASE_LOCK('%[1]s')"
)

// wakeLockName fits the server's 64 characters, and is safe in a statement
// whatever the row that the claim was read from.
func wakeLockName(claim string) string {
	sum := sha256.Sum256([]byte(claim))
	return "joblock:" + hex.EncodeToString(sum[:16])
}

func entryLockName(claim string) string { return wakeLockName(claim + " enters") }

// noticeNewConn plans to acquire again the wake locks that went with a broken connection.
func (w *batchWorker) noticeNewConn(c conn) {
	if w.wakeLockConn == c.Conn {
		return
	}
	w.wakeLockConn, w.wakeLocks, w.entryLocks = c.Conn, map[*claimState]bool{}, map[*claimState]bool{}
	clear(w.doneLocks)
	w.pools.dropIdleListeners() // they may have broken too
	for _, claim := range w.claims {
		if claim.inserted {
			claim.wakeLockDue = time.Now()
			w.deferred[claim] = true
		}
	}
}

func (w *batchWorker) acquireWakeLocks(ctx context.Context, c conn, claims []*claimState) error {
	var calls []string
	for _, claim := range claims[:min(len(claims), maxWakeLocks-len(w.wakeLocks))] {
		call := acquireWakeLock
		if claim.hadWakeLock {
			call = reacquireWakeLock
		}
		w.wakeLocks[claim], claim.hadWakeLock = true, true
		calls = append(calls, fmt.Sprintf(call, wakeLockName(claim.claim)))
		if claim.isWaiting && claim.limit > 1 {
			w.entryLocks[claim] = true
			calls = append(calls, fmt.Sprintf(call, entryLockName(claim.claim)))
		}
	}
	return c.callWakeLocks(ctx, calls)
}

// releaseWakeLocks also releases the entry locks of all the claims that no longer wait.
func (w *batchWorker) releaseWakeLocks(ctx context.Context, c conn, claims []*claimState) error {
	var calls []string
	for claim := range w.entryLocks {
		if !claim.isWaiting {
			delete(w.entryLocks, claim)
			calls = append(calls, fmt.Sprintf(releaseWakeLock, entryLockName(claim.claim)))
		}
	}
	for _, claim := range claims {
		if w.wakeLocks[claim] && w.doneLocks[claim].IsZero() {
			calls = append(calls, fmt.Sprintf(releaseWakeLock, wakeLockName(claim.claim)))
		}
		delete(w.wakeLocks, claim)
	}
	return c.callWakeLocks(ctx, calls)
}

func (c conn) callWakeLocks(ctx context.Context, calls []string) error {
	if len(calls) == 0 {
		return nil
	}
	err := c.exec(ctx, "DO "+strings.Join(calls, ","))
	if serverError(err) != 0 { // Galera and some proxies have no GET_LOCK
		return nil
	}
	return err
}
