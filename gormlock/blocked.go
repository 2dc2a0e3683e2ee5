package gormlock

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	selectNames = "SELECT lock_key,claim FROM %s FORCE INDEX (PRIMARY) WHERE lock_key IN (%s)"
	skipLocked  = " FOR UPDATE SKIP LOCKED"
)

var errBlocked = errors.New("an open transaction has locked one of the key's rows in the lock table")

// blocked returns those of the keys that have a row locked by someone's open
// transaction, which would hold up every statement that included it. It looks
// only while the lane is wary, and twice, to pass over other Lockers' statements.
func (c conn) blocked(ctx context.Context, keys []string) (map[string]bool, error) {
	if !c.wary || len(keys) == 0 {
		return nil, nil
	}
	first, err := c.lockedRows(ctx, keys)
	if err != nil || len(first) == 0 {
		return nil, err
	}
	time.Sleep(20 * time.Millisecond)
	second, err := c.lockedRows(ctx, keys)
	blocked := map[string]bool{}
	for n := range second {
		if first[n] {
			blocked[n.key] = true
		}
	}
	return blocked, err
}

func (c conn) lockedRows(ctx context.Context, keys []string) (map[name]bool, error) {
	query := fmt.Sprintf(selectNames, c.claims, joined(keys, ",", literal))
	all, err := c.names(ctx, query)
	if err != nil {
		return nil, err
	}
	free, err := c.names(ctx, query+skipLocked)
	locked := map[name]bool{}
	for _, n := range all {
		locked[n] = true
	}
	for _, n := range free {
		delete(locked, n)
	}
	return locked, err
}
