package zklock

import (
	"context"
	"errors"
	"path"
	"strconv"

	"github.com/go-zookeeper/zk"

	"github.com/joblock/joblock/locker"
)

// maxPerDir keeps one key's share of a multi under maxMulti, at the longest key.
const maxPerDir = 100

// A change is one key's share of a multi.
type change struct {
	*dir
	deletes, creates []*node
}

func (c change) size() int { return (len(c.deletes) + len(c.creates) + 1) * (len(c.path) + opOverhead) }

func (k *clerk) plan(d *dir) change {
	c := change{dir: d}
	for _, n := range d.nodes {
		switch {
		case n.unsure || len(c.deletes)+len(c.creates) == maxPerDir:
		case n.unwanted && n.name == "":
			k.gone(d, n)
		case n.unwanted:
			c.deletes = append(c.deletes, n)
		case n.name != "" || len(n.tries) == 0:
		case n.limit > 1 || len(c.creates) == 0: // a multi has one zxid, and an exclusive claim needs its own
			c.creates = append(c.creates, n)
		}
	}
	return c
}

// write sends all the keys' changes in one multi. That is all or nothing, so
// when one key spoils it, each goes by itself.
func (k *clerk) write(ctx context.Context, dirs []*dir) {
	var changes []change
	for _, d := range dirs {
		if d.err == nil {
			if c := k.plan(d); len(c.deletes)+len(c.creates) > 0 {
				changes = append(changes, c)
			}
		}
	}
	for _, run := range split(changes, change.size) {
		if culprit := k.commit(ctx, run); culprit != nil {
			_ = forEach(run, func(c change) error {
				if c.dir != culprit { // the next round knows better
					k.commit(ctx, []change{c})
				}
				return nil
			})
		}
	}
}

// commit returns the dir on whose account the server turned the multi down.
func (k *clerk) commit(ctx context.Context, changes []change) (culprit *dir) {
	var ops []any
	var owners []*dir
	var creator *dir
	data := record{holder: k.cfg.Holder}.encode()
	for _, c := range changes {
		ops = k.appendOps(ops, c, data)
		for len(owners) < len(ops) {
			owners = append(owners, c.dir)
		}
		if len(c.creates) > 0 {
			creator = c.dir
		}
	}
	if creator != nil { // a create does not return its zxid, which makes the fence
		ops, owners = append(ops, &zk.SetDataRequest{Path: k.layout.locks, Version: -1}), append(owners, creator)
	}

	results, failed, err := k.link.multi(ctx, k.layout.locks, ops)
	switch {
	case failed >= 0:
		owners[failed].err = k.correct(ctx, owners[failed], ops[failed], err)
		return owners[failed]
	case err != nil:
		for _, c := range changes {
			c.err = err
			for _, n := range c.creates {
				n.unsure = true
			}
		}
		return nil
	}

	stat := results[len(results)-1].Stat
	if creator != nil {
		k.noteClock(stat)
	}
	for _, c := range changes {
		results = k.applied(c, results, stat)
	}
	return nil
}

// appendOps does not make the key's node a container: the client fails on the
// reply to one in a multi, and the server reaps only 10,000 a minute.
func (k *clerk) appendOps(ops []any, c change, data []byte) []any {
	for _, n := range c.deletes {
		ops = append(ops, &zk.DeleteRequest{Path: c.path + "/" + n.name, Version: -1})
	}
	if len(c.creates) == 0 {
		return ops
	}
	if c.exists { // for the count of its children
		ops = append(ops, &zk.SetDataRequest{Path: c.path, Version: -1})
	} else {
		ops = append(ops, &zk.CreateRequest{Path: c.path, Acl: k.layout.acl, Flags: zk.FlagPersistent})
	}
	for _, n := range c.creates {
		name := c.path + "/" + n.owner + "-" + strconv.Itoa(n.limit) + "-"
		ops = append(ops, &zk.CreateRequest{Path: name, Data: data, Acl: k.layout.acl, Flags: zk.FlagEphemeralSequential})
	}
	return ops
}

// applied takes in one change's results, and returns the rest.
func (k *clerk) applied(c change, results []zk.MultiResponse, stat *zk.Stat) []zk.MultiResponse {
	for _, n := range c.deletes {
		k.gone(c.dir, n)
	}
	if results = results[len(c.deletes):]; len(c.creates) == 0 {
		return results
	}
	alone := results[0].Stat == nil || results[0].Stat.NumChildren == 0
	c.busy = !alone
	for i, n := range c.creates {
		name := path.Base(results[1+i].String)
		k.exists(c.dir, n, name, fenceBase(stat)+stat.Mzxid)
		p, _ := parsePlace(name)
		if alone = alone && i < n.limit && !p.overflows(); alone {
			k.answer(n, locker.Held)
		} else {
			c.look = true
		}
	}
	return results[1+len(c.creates):]
}

// correct learns from a refused operation. It returns an error unless another
// round can do better.
func (k *clerk) correct(ctx context.Context, d *dir, failed any, err error) error {
	if errors.Is(err, zk.ErrNodeExists) {
		d.exists, d.busy = true, true
		return nil
	}
	if !errors.Is(err, zk.ErrNoNode) {
		return err
	}
	if del, ok := failed.(*zk.DeleteRequest); ok {
		for _, n := range d.nodes {
			if n.name == path.Base(del.Path) {
				k.gone(d, n)
			}
		}
		return nil
	}
	if d.exists {
		d.exists, d.busy = false, false
		return nil
	}
	return k.prepare(ctx, k.link) // someone has deleted the layout
}
