package zklock

import (
	"context"
	"time"

	"github.com/go-zookeeper/zk"
)

// deferFor is how long work that no caller waits for is put off, so that it
// is done for many keys at once, or not at all for a key that is soon used again.
const deferFor = 100 * time.Millisecond

// doDeferred records labels and when waiters were admitted, and deletes the nodes of keys that
// this session no longer uses. What fails is left: none of it bears on who holds a key.
func (w *batchWorker) doDeferred(ctx context.Context, all bool) {
	var due []*keyState
	var empty []string
	now := time.Now()
	for k := range w.deferred {
		if now.Before(k.deferredDue) && !all {
			continue
		}
		delete(w.deferred, k)
		if len(k.claims) > 0 || len(k.watched) > 0 {
			due = append(due, k)
		}
		if len(k.claims) == 0 {
			delete(w.keys, k.key)
			delete(w.failed, k)
			if k.used {
				empty = append(empty, k.path)
			}
		}
	}
	_ = forEach(due, func(k *keyState) error {
		w.writeRecords(ctx, k)
		w.unwatch(ctx, k)
		return nil
	})
	w.zkSession.removeAll(ctx, empty)
}

func (w *batchWorker) writeRecords(ctx context.Context, k *keyState) {
	var changed []*claimState
	for _, n := range k.claims {
		if (n.labelIsDue || !n.admittedAt.IsZero()) && n.name != "" && !n.unwanted {
			changed = append(changed, n)
		}
	}
	_ = forEach(changed, func(n *claimState) error {
		name := k.path + "/" + n.name
		version, err := w.zkSession.edit(ctx, name, func(r *record) {
			r.label = n.label
			if !n.admittedAt.IsZero() {
				r.since = w.serverTime(n.admittedAt).UnixMilli()
			}
		})
		if err == nil {
			n.admittedAt, n.labelIsDue = time.Time{}, false
			w.recordVersion(w.zkSession, n.id, name, version)
		}
		return err
	})
}

// unwatch fires the watches of waiters that gave up, by rewriting the nodes
// unchanged. The client has no other way to take one off the server.
func (w *batchWorker) unwatch(ctx context.Context, k *keyState) {
	if k.hasWaiter() {
		return
	}
	for name := range k.watched {
		isSet := false
		w.ifCurrent(w.zkSession, func() { _, isSet = w.watches[name] })
		if isSet && name != k.path { // a watch on the children fires when this session's nodes go
			_, _ = w.zkSession.edit(ctx, name, func(*record) {})
		}
	}
	k.watched = nil
}

// removeAll deletes those of the keys' nodes that are empty.
func (z *zkSession) removeAll(ctx context.Context, names []string) {
	for _, run := range split(names, func(name string) int { return len(name) + opOverhead }) {
		ops := make([]any, len(run))
		for i, name := range run {
			ops[i] = &zk.DeleteRequest{Path: name, Version: -1}
		}
		if _, failed, _ := z.multi(ctx, run[0], ops); failed >= 0 && len(run) > 1 {
			_ = forEach(run, func(name string) error { return z.removeIfEmpty(ctx, name) })
		}
	}
}
