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
	selectNames = "SELECT lock_key,claim FROM %s FORCE INDEX (PRIMARY) WHERE lock_key IN (%s)"
	skipLocked  = " FOR UPDATE SKIP LOCKED"
)

var errBlocked = errors.New("an open transaction has locked one of the key's rows in the lock table")

// stuckAfter is how long a row must stay locked not to be taken for another
// Locker's statement, whose commit may be slow.
const stuckAfter = 300 * time.Millisecond

// wariness is what a lane knows of rows that are locked by someone's open
// transaction, and would hold up every statement that included one.
type wariness struct {
	until time.Time
	stuck map[name]bool
}

func (w *wariness) wary() bool { return time.Now().Before(w.until) }

func (w *wariness) beWary() {
	if !w.wary() {
		w.stuck = map[name]bool{}
	}
	w.until = time.Now().Add(10 * time.Second)
}

// blocked returns the keys' rows that are stuck. It looks only while the lane is wary.
func (c conn) blocked(ctx context.Context, keys []string) (map[name]bool, error) {
	if !c.wary() {
		return nil, nil
	}
	locked, err := c.lockedRows(ctx, keys)
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(c.stuck, func(n name, _ bool) bool { return !locked[n] && slices.Contains(keys, n.key) })
	isNew := func(n name) bool { return !c.stuck[n] }
	for began := time.Now(); time.Since(began) < stuckAfter && slices.ContainsFunc(slices.Collect(maps.Keys(locked)), isNew); {
		time.Sleep(stuckAfter / 20)
		still, err := c.lockedRows(ctx, keys)
		if err != nil {
			return nil, err
		}
		maps.DeleteFunc(locked, func(n name, _ bool) bool { return !still[n] })
	}
	maps.Copy(c.stuck, locked)
	return locked, nil
}

func (c conn) lockedRows(ctx context.Context, keys []string) (map[name]bool, error) {
	if len(keys) == 0 {
		return nil, nil
	}
	query := fmt.Sprintf(selectNames, c.claims, joined(keys, ",", literal))
	all, err := c.names(ctx, query)
	if err != nil {
		return nil, err
	}
	free, err := c.names(ctx, query+skipLocked)
	if err != nil {
		return nil, err
	}
	locked := map[name]bool{}
	for _, n := range all {
		locked[n] = true
	}
	for _, n := range free {
		delete(locked, n)
	}
	return locked, nil
}

// turnAwayBlocked fails the tries and releases that a locked row would hold up,
// and puts off such looks, which may have to delete that row.
func (k *clerk) turnAwayBlocked(ctx context.Context, c conn, calls []*call, looks map[string]bool) error {
	writes := append(pending(calls, opTry), pending(calls, opRelease)...)
	keys := slices.Collect(maps.Keys(looks))
	for _, w := range writes {
		keys = append(keys, w.Req.Key)
	}
	rows, err := c.blocked(ctx, keys)
	blockedKeys := map[string]bool{}
	for n := range rows {
		blockedKeys[n.key] = true
		if looks[n.key] {
			delete(looks, n.key)
			k.poll(n.key)
		}
	}
	for _, w := range writes {
		if rows[k.name(w.Req.Claim)] || w.Req.kind == opTry && blockedKeys[w.Req.Key] {
			w.Finish(errBlocked)
		}
	}
	return err
}
