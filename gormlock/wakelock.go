package gormlock

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"encoding/hex"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/joblock/joblock/internal/timing"
)

// A wake lock is a GET_LOCK lock named after a claim. Its owner holds it until the
// claim has left the line, and the next in line waits for it. It only wakes: the
// rows decide, and where a wake lock is missing or not offered, waiters poll.
//
// A waiter with a limit above 1 also holds an entry lock, until it enters or leaves.
const (
	maxWakeLocks = 1000 // on one connection; the server searches them one by one
	maxListeners = 8    // each takes a connection

	acquireWakeLock = "GET_LOCK('%[1]s',1)" // it waits, since a listener may have it for an instant
	// The server may keep a broken connection, and its wake locks, long after we gave up on it.
	reacquireWakeLock = "GET_LOCK('%[1]s',0)"
	releaseWakeLock   = "RELEASE_LOCK('%[1]s')"
	// This waits a whole second, since MySQL rounds a fraction to no wait at all.
	awaitWakeLock = "SELECT IF(" + acquireWakeLock + "," + releaseWakeLock + ",0)"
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
		if w.wakeLocks[claim] {
			delete(w.wakeLocks, claim)
			calls = append(calls, fmt.Sprintf(releaseWakeLock, wakeLockName(claim.claim)))
		}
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

// A listener waits for one wake lock, and then has its key refreshed.
type listener struct {
	done   atomic.Bool // it has ended, or is to
	misses int         // times that it has ended with the claim still in line
}

// listenTo makes the key's waiters listen to the locks with these names and no others. It
// reports whether there were connections for them all.
func (w *batchWorker) listenTo(key string, names []string) (all bool) {
	previous, current := w.waiters[key].listeners, map[string]*listener{}
	if len(names) <= maxListeners {
		for _, name := range names {
			l := previous[name]
			if l == nil || l.done.Load() {
				l = w.startListener(key, name, l)
			}
			if l == nil {
				break
			}
			current[name] = l
		}
	}
	for name, l := range previous {
		if current[name] != l {
			l.done.Store(true)
		}
	}
	w.waiters[key].listeners = current
	return len(current) == len(names)
}

// startListener returns nil if there is no connection to spare.
func (w *batchWorker) startListener(key, name string, last *listener) *listener {
	if len(w.listenerSlots) == cap(w.listenerSlots) {
		return nil
	}
	w.listenerSlots <- struct{}{}
	l := &listener{}
	var delay time.Duration
	if last != nil { // waiting for a wake lock that nobody holds returns at once
		l.misses = last.misses + 1
		delay = min(time.Millisecond<<min(last.misses/4, 10), 2*pollInterval)
	}
	w.background.Go(func() {
		if timing.Sleep(w.open, delay) {
			w.listen(name, l)
		}
		<-w.listenerSlots
		if !l.done.Swap(true) {
			w.refreshSoon(key)
		}
	})
	return l
}

// listen returns when the wake lock is free, or no longer of interest. A holder
// that is cut off never frees it: its claim's expiry wakes the waiter.
func (w *batchWorker) listen(name string, l *listener) {
	query := fmt.Sprintf(awaitWakeLock, name)
	for !l.done.Load() {
		ctx, cancel := context.WithTimeout(w.open, time.Second+w.cfg.Timeout)
		var free sql.NullBool
		err := w.pools.listeners.QueryRowContext(ctx, query).Scan(&free)
		cancel()
		if err != nil || free.Bool || !free.Valid {
			return
		}
	}
}
