package zklock

import (
	"context"
	"errors"
	"path"
	"strconv"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/joblock/joblock/locker"
)

// maxOpsPerKey keeps one key's share of a multi under maxMulti, at the longest key.
const maxOpsPerKey = 100

// A change is one key's share of a multi.
type change struct {
	*keyState
	deletes, creates []*claimState
}

func (c change) size() int { return (len(c.deletes) + len(c.creates) + 1) * (len(c.path) + opOverhead) }

func (w *batchWorker) plan(k *keyState) change {
	c := change{keyState: k}
	for _, n := range k.claims {
		switch {
		case n.unconfirmed || len(c.deletes)+len(c.creates) == maxOpsPerKey: // left for a later round
		case n.unwanted && n.name == "":
			w.markAbsent(k, n)
		case n.unwanted:
			c.deletes = append(c.deletes, n)
		case n.name != "" || len(n.tries) == 0: // nothing to create
		case len(c.creates) == 0 || n.limit > 1 && c.creates[0].limit > 1: // a multi has one zxid, and an exclusive claim needs its own
			c.creates = append(c.creates, n)
		}
	}
	return c
}

// write sends all the keys' changes in one multi. That is all or nothing, so
// when one key makes it fail, each goes by itself.
func (w *batchWorker) write(ctx context.Context, keys []*keyState) {
	var changes []change
	for _, k := range keys {
		if k.err == nil {
			if c := w.plan(k); len(c.deletes)+len(c.creates) > 0 {
				changes = append(changes, c)
			}
		}
	}
	for _, run := range split(changes, change.size) {
		if atFault := w.commit(ctx, run); atFault != nil {
			_ = forEach(run, func(c change) error {
				if c.keyState != atFault { // that one is planned again in the next round
					w.commit(ctx, []change{c})
				}
				return nil
			})
		}
	}
}

// commit returns the key whose operation made the server refuse the multi, if one did.
func (w *batchWorker) commit(ctx context.Context, changes []change) (atFault *keyState) {
	var ops []any
	var owners []*keyState
	var creator *keyState
	data := record{holder: w.cfg.Holder}.encode()
	for _, c := range changes {
		ops = w.appendOps(ops, c, data)
		for len(owners) < len(ops) {
			owners = append(owners, c.keyState)
		}
		if len(c.creates) > 0 {
			creator = c.keyState
		}
	}
	if creator != nil { // a create does not return its zxid, which makes the fence
		ops = append(ops, &zk.SetDataRequest{Path: w.layout.locks, Version: -1})
		owners = append(owners, creator)
	}

	sent := time.Now()
	results, failed, err := w.zkSession.multi(ctx, w.layout.locks, ops)
	switch {
	case failed >= 0:
		owners[failed].err = w.correctState(ctx, owners[failed], ops[failed], err)
		return owners[failed]
	case err != nil:
		for _, c := range changes {
			c.err = err
			for _, n := range c.creates {
				n.unconfirmed = true
			}
		}
		return nil
	}

	stat := results[len(results)-1].Stat
	if creator != nil {
		w.recordClock(stat, sent)
	}
	for _, c := range changes {
		results = w.applyResults(c, results, stat)
	}
	return nil
}

// appendOps does not make the key's node a container: the client fails on the
// reply to one in a multi, and the server reaps only 10,000 a minute.
func (w *batchWorker) appendOps(ops []any, c change, data []byte) []any {
	for _, n := range c.deletes {
		ops = append(ops, &zk.DeleteRequest{Path: c.path + "/" + n.name, Version: -1})
	}
	if len(c.creates) == 0 {
		return ops
	}
	if c.exists { // for the count of its children
		ops = append(ops, &zk.SetDataRequest{Path: c.path, Version: -1})
	} else {
		ops = append(ops, &zk.CreateRequest{Path: c.path, Acl: w.layout.acl, Flags: zk.FlagPersistent})
	}
	for _, n := range c.creates {
		name := c.path + "/" + n.claimName + "-" + strconv.Itoa(n.limit) + "-"
		ops = append(ops, &zk.CreateRequest{Path: name, Data: data, Acl: w.layout.acl, Flags: zk.FlagEphemeralSequential})
	}
	return ops
}

// applyResults takes in one change's results, and returns the rest.
func (w *batchWorker) applyResults(c change, results []zk.MultiResponse, stat *zk.Stat) []zk.MultiResponse {
	for _, n := range c.deletes {
		w.markAbsent(c.keyState, n)
	}
	results = results[len(c.deletes):]
	if len(c.creates) == 0 {
		return results
	}
	c.busy = results[0].Stat != nil && results[0].Stat.NumChildren > 0
	var line locker.Line // if the key was free, the new nodes are all of it
	for i, n := range c.creates {
		name := path.Base(results[1+i].String)
		w.markCreated(c.keyState, n, name, fenceBase(stat)+stat.Mzxid)
		p, _ := parsePlace(name)
		if !c.busy && line.Add(n.limit) && !p.overflows() {
			w.answer(n, locker.Held)
		} else {
			c.needsRefresh = true
		}
	}
	return results[1+len(c.creates):]
}

// correctState updates what is known from an operation that the server refused.
// It returns an error unless another round can do better.
func (w *batchWorker) correctState(ctx context.Context, k *keyState, failed any, err error) error {
	if errors.Is(err, zk.ErrNodeExists) {
		k.exists, k.busy = true, true
		return nil
	}
	if !errors.Is(err, zk.ErrNoNode) {
		return err
	}
	if del, ok := failed.(*zk.DeleteRequest); ok {
		for _, n := range k.claims {
			if n.name == path.Base(del.Path) {
				w.markAbsent(k, n)
			}
		}
		return nil
	}
	if k.exists {
		k.exists, k.busy = false, false
		return nil
	}
	return w.prepare(ctx, w.zkSession) // someone has deleted the layout
}
