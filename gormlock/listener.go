package gormlock

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/joblock/joblock/internal/timing"
	"github.com/joblock/joblock/locker"
)

// awaitWakeLock gives whether the wake lock is free, and then whether the done lock is taken.
// It waits a whole second, since MySQL rounds a fraction to no wait at all.
const awaitWakeLock = "SELECT IF(" + acquireWakeLock + "," + releaseWakeLock + ",0),IS_FREE_LOCK('%[2]s')=0"

// A wakeSource is a lock to listen to.
type wakeSource struct {
	name string
	// If a waiter is just behind the lock's claim, these are that claim's done lock and the waiter.
	doneLock string
	next     locker.Claim
}

// A listener waits for one wake lock, and then admits the next waiter or has its key refreshed.
type listener struct {
	source wakeSource
	done   atomic.Bool // it has ended, or is to
	misses int         // times that it has ended with the claim still in line
}

// listenTo makes the key's waiters listen to these locks and no others. It
// reports whether there were connections for them all.
func (w *batchWorker) listenTo(key string, sources []wakeSource) (all bool) {
	previous, current := w.waiters[key].listeners, map[string]*listener{}
	if len(sources) <= maxListeners {
		for _, source := range sources {
			l := previous[source.name]
			if l == nil || l.done.Load() || l.source != source {
				l = w.startListener(key, source, l)
			}
			if l == nil {
				break
			}
			current[source.name] = l
		}
	}
	for name, l := range previous {
		if current[name] != l {
			l.done.Store(true)
		}
	}
	w.waiters[key].listeners = current
	return len(current) == len(sources)
}

// startListener returns nil if there is no connection to spare.
func (w *batchWorker) startListener(key string, source wakeSource, last *listener) *listener {
	if len(w.listenerSlots) == cap(w.listenerSlots) {
		return nil
	}
	w.listenerSlots <- struct{}{}
	l := &listener{source: source}
	var delay time.Duration
	if last != nil { // waiting for a wake lock that nobody holds returns at once
		l.misses = last.misses + 1
		delay = min(time.Millisecond<<min(last.misses/4, 10), 2*pollInterval)
	}
	w.background.Go(func() {
		isDone := timing.Sleep(w.open, delay) && w.listen(source, l)
		<-w.listenerSlots
		switch {
		case l.done.Swap(true):
		case isDone && source.doneLock != "":
			w.calls.Go(op{kind: opEntered, Claim: source.next}) // ahead of its release
			w.cfg.Admit(source.next.ID, source.next.Fence)
		default:
			w.refreshSoon(key)
		}
	})
	return l
}

// listen returns when the wake lock is free, or no longer of interest. A holder
// that is cut off never frees it: its claim's expiry wakes the waiter.
func (w *batchWorker) listen(source wakeSource, l *listener) (holderIsDone bool) {
	query := fmt.Sprintf(awaitWakeLock, source.name, cmp.Or(source.doneLock, source.name))
	for !l.done.Load() {
		ctx, cancel := context.WithTimeout(w.open, time.Second+w.cfg.Timeout)
		var isFree, isDone sql.NullBool
		err := w.pools.listeners.QueryRowContext(ctx, query).Scan(&isFree, &isDone)
		cancel()
		if err != nil || isFree.Bool || !isFree.Valid {
			return err == nil && isDone.Bool
		}
	}
	return false
}
