package zklock

import (
	"context"
	"time"

	"github.com/go-zookeeper/zk"
)

// choresAfter is how long work that no caller waits for is put off, so that it
// is done for many keys at once, or not at all for a key that is soon used again.
const choresAfter = 100 * time.Millisecond

// doChores records when waiters entered, and clears away the keys that this
// session has done with. What fails is left: none of it bears on who holds a key.
func (k *clerk) doChores(ctx context.Context, all bool) {
	var due []*dir
	var empty []string
	now := time.Now()
	for d := range k.chores {
		if now.Before(d.choresDue) && !all {
			continue
		}
		delete(k.chores, d)
		if len(d.nodes) > 0 || len(d.watched) > 0 {
			due = append(due, d)
		}
		if len(d.nodes) == 0 {
			delete(k.dirs, d.key)
			delete(k.failed, d)
			if d.used {
				empty = append(empty, d.path)
			}
		}
	}
	_ = forEach(due, func(d *dir) error {
		k.stamp(ctx, d)
		k.unwatch(ctx, d)
		return nil
	})
	k.link.removeAll(ctx, empty)
}

func (k *clerk) stamp(ctx context.Context, d *dir) {
	var entered []*node
	for _, n := range d.nodes {
		if !n.entered.IsZero() && n.name != "" && !n.unwanted {
			entered = append(entered, n)
		}
	}
	_ = forEach(entered, func(n *node) error {
		name, since := d.path+"/"+n.name, k.serverTime(n.entered).UnixMilli()
		version, err := k.link.edit(ctx, name, func(r *record) { r.since = since })
		if err == nil {
			n.entered = time.Time{}
			k.noteVersion(k.link, n.id, name, version)
		}
		return err
	})
}

// unwatch fires the watches of waiters that gave up, by rewriting the nodes
// unchanged. The client has no other way to take one off the server.
func (k *clerk) unwatch(ctx context.Context, d *dir) {
	if d.hasWaiter() {
		return
	}
	for name := range d.watched {
		set := false
		k.ifCurrent(k.link, func() { _, set = k.watches[name] })
		if set && name != d.path { // one on the children fires when ours go
			_, _ = k.link.edit(ctx, name, func(*record) {})
		}
	}
	d.watched = nil
}

// removeAll deletes those of the keys' nodes that are empty.
func (l *link) removeAll(ctx context.Context, names []string) {
	for _, run := range split(names, func(name string) int { return len(name) + opOverhead }) {
		ops := make([]any, len(run))
		for i, name := range run {
			ops[i] = &zk.DeleteRequest{Path: name, Version: -1}
		}
		if _, failed, _ := l.multi(ctx, run[0], ops); failed >= 0 && len(run) > 1 {
			_ = forEach(run, func(name string) error { return l.removeIfEmpty(ctx, name) })
		}
	}
}
