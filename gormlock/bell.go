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

	"github.com/joblock/joblock/locker"
)

// A bell is a GET_LOCK lock named after a claim. Its owner holds it until the
// claim has left the line, and the next in line waits for it. It only wakes:
// the rows decide, and where a bell is missing or not offered, waiters poll.
const (
	maxBells     = 1000 // on one connection; the server searches them one by one
	maxListeners = 8    // each takes a connection from the pool

	hangBell = "GET_LOCK('%[1]s',1)" // a listener may have it for an instant
	// The server may keep a broken connection, and its bells, long after we gave up on it.
	rehangBell = "GET_LOCK('%[1]s',0)"
	ringBell   = "RELEASE_LOCK('%[1]s')"
	// MySQL rounds a fraction of a second to no wait at all.
	awaitBell = "SELECT IF(" + hangBell + "," + ringBell + ",0)"
)

// bellName fits a bell's 64 characters, and is safe in a statement whatever
// the row that the claim was read from.
func bellName(claim string) string {
	sum := sha256.Sum256([]byte(claim))
	return "joblock:" + hex.EncodeToString(sum[:16])
}

// checkBells notices that the bells went with a broken connection.
func (k *clerk) checkBells(c conn) {
	if k.bellConn == c.Conn {
		return
	}
	k.bellConn, k.bells = c.Conn, map[*ticket]bool{}
	for _, t := range k.tickets {
		if t.joined {
			t.bellDue, k.chores[t] = time.Now(), true
		}
	}
}

func (k *clerk) hang(ctx context.Context, c conn, tickets []*ticket) error {
	var actions []string
	for _, t := range tickets[:min(len(tickets), maxBells-len(k.bells))] {
		action := hangBell
		if t.hung {
			action = rehangBell
		}
		k.bells[t], t.hung = true, true
		actions = append(actions, fmt.Sprintf(action, bellName(t.claim)))
	}
	return c.doBells(ctx, actions)
}

func (k *clerk) ring(ctx context.Context, c conn, tickets []*ticket) error {
	var actions []string
	for _, t := range tickets {
		if k.bells[t] {
			delete(k.bells, t)
			actions = append(actions, fmt.Sprintf(ringBell, bellName(t.claim)))
		}
	}
	return c.doBells(ctx, actions)
}

func (c conn) doBells(ctx context.Context, actions []string) error {
	if len(actions) == 0 {
		return nil
	}
	err := c.exec(ctx, "DO "+strings.Join(actions, ","))
	if serverError(err) != 0 { // Galera and some proxies have no GET_LOCK
		return nil
	}
	return err
}

// A listener waits for one bell, and then has its key looked at.
type listener struct {
	done   atomic.Bool // it has ended, or is to
	misses int         // times that it has ended with the claim still in line
}

// listenTo makes these claims' bells the ones that w listens to, and reports
// whether it could afford them all.
func (k *clerk) listenTo(key string, w *wait, claims []string) bool {
	before, all := w.listeners, len(claims) <= maxListeners
	w.listeners = nil
	if all && len(claims) > 0 {
		w.listeners = make(map[string]*listener, len(claims))
	}
	for i := 0; all && i < len(claims); i++ {
		l := before[claims[i]]
		delete(before, claims[i])
		if l == nil || l.done.Load() {
			l = k.startListener(key, claims[i], l)
		}
		if all = l != nil; all {
			w.listeners[claims[i]] = l
		}
	}
	for _, l := range before {
		l.done.Store(true)
	}
	return all
}

// startListener returns nil if there is no connection to spare.
func (k *clerk) startListener(key, claim string, last *listener) *listener {
	stats := k.lane.pool.Stats()
	if size := stats.MaxOpenConnections; size > 0 && (stats.InUse >= size-1 || len(k.listeners) >= size/4) {
		return nil
	}
	select {
	case k.listeners <- struct{}{}:
	default:
		return nil
	}
	l := &listener{}
	var delay time.Duration
	if last != nil { // a missing bell returns at once
		l.misses, delay = last.misses+1, min(time.Millisecond<<min(last.misses/4, 10), 2*pollEvery)
	}
	k.background.Go(func() {
		select {
		case <-time.After(delay):
			k.await(claim, l)
		case <-k.life.Done():
		}
		<-k.listeners
		if !l.done.Swap(true) {
			k.calls.Go(op{kind: opLook, Claim: locker.Claim{Key: key}})
		}
	})
	return l
}

// await returns when the bell rings, is missing, or is no longer of interest.
// A holder that is cut off never rings: its claim's expiry wakes the waiter.
func (k *clerk) await(claim string, l *listener) {
	query := fmt.Sprintf(awaitBell, bellName(claim))
	for !l.done.Load() {
		ctx, cancel := context.WithTimeout(k.life, time.Second+k.cfg.Timeout)
		var rang sql.NullBool
		err := k.lane.pool.QueryRowContext(ctx, query).Scan(&rang)
		cancel()
		if err != nil || rang.Bool || !rang.Valid {
			return
		}
	}
}
