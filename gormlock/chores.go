package gormlock

import (
	"context"
	"time"
)

// Work that a brief lease can do without is put off, so that it costs only its
// two commits and a read.
const (
	bellAfter  = 10 * time.Millisecond // a claim that nobody waited with gets its bell
	stampAfter = 50 * time.Millisecond // the row of a claim that waited says when it entered
)

func (k *clerk) planBell(t *ticket, contended bool) {
	if !t.bellDue.IsZero() {
		return
	}
	t.bellDue, k.chores[t] = time.Now(), true
	if !contended {
		t.bellDue = t.bellDue.Add(bellAfter)
	}
}

func (k *clerk) doChores(ctx context.Context, c conn) error {
	var bells []*ticket
	var stamps []name
	now := time.Now()
	for t := range k.chores {
		if now.Before(t.bellDue) {
			continue
		}
		if !k.bells[t] {
			bells = append(bells, t)
		}
		if !t.entered.IsZero() {
			if now.Sub(t.entered) < stampAfter {
				continue
			}
			stamps, t.entered = append(stamps, t.name), time.Time{}
		}
		delete(k.chores, t)
	}
	if err := k.hang(ctx, c, bells); err != nil {
		return err
	}
	return c.update(ctx, stamps, "since="+after(-stampAfter))
}
