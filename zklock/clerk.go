package zklock

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/joblock/joblock/internal/batch"
	"github.com/joblock/joblock/locker"
)

// maxPathBytes caps the paths of one session's nodes. ZooKeeper lists them all
// in the transaction that ends the session, and past 2 MB that disrupts the
// ensemble, for other clients too.
const maxPathBytes = 1900 << 10

var errSessionFull = errors.New("this Locker holds or awaits as many keys as one ZooKeeper session can bear: use shorter keys, or more Lockers")

type opKind int

const (
	opTry opKind = iota
	opRelease
	opLook    // a watch on the key has fired
	opLookAll // the link has reconnected
	opChores  // see chores.go
	opFinish  // do the chores, due or not
)

type op struct {
	locker.Claim
	kind opKind
}

type call = batch.Call[op, locker.Answer]

// A clerk applies batches of calls. Only the batcher's goroutine touches it,
// and that hands each dir to at most one other at a time.
type clerk struct {
	*session
	link   *link
	dirs   map[string]*dir
	failed map[*dir]bool // with work left over from an earlier batch
	chores map[*dir]bool
	alarm  *batch.Alarm

	pathBytes atomic.Int64 // of all the dirs' nodes
}

func newClerk(s *session) *clerk {
	return &clerk{session: s, alarm: batch.NewAlarm(func() { s.calls.Go(op{kind: opChores}) })}
}

func (k *clerk) send(ctx context.Context, calls []*call) error {
	l, err := k.currentLink()
	if err != nil {
		return err
	}
	if l != k.link { // the nodes went with the old one
		k.link, k.dirs, k.failed, k.chores = l, map[string]*dir{}, map[*dir]bool{}, map[*dir]bool{}
		k.pathBytes.Store(0)
	}
	touched := map[*dir]bool{}
	var chores, finish bool
	for _, c := range calls {
		k.take(c, touched)
		chores, finish = chores || c.Req.kind == opChores, finish || c.Req.kind == opFinish
	}

	dirs := slices.Collect(maps.Keys(touched))
	k.settle(ctx, dirs)
	for _, d := range dirs {
		k.conclude(d)
	}
	if chores || finish {
		k.doChores(ctx, finish)
	}
	if len(k.chores)+len(k.failed) > 0 {
		k.alarm.Set(choresAfter)
	}
	return nil
}

// take files a call with its node or dir.
func (k *clerk) take(c *call, touched map[*dir]bool) {
	d := k.dirs[c.Req.Key]
	switch c.Req.kind {
	case opTry:
		d, n, err := k.enrol(c.Req.Claim)
		if err != nil {
			c.Finish(err)
			return
		}
		n.tries, d.look, touched[d] = append(n.tries, c), d.look || n.name != "", true
	case opRelease:
		if d != nil && d.nodes[c.Req.ID] != nil {
			n := d.nodes[c.Req.ID]
			n.unwanted, n.releases, touched[d] = true, append(n.releases, c), true
		}
	case opLook:
		if d != nil {
			d.look, touched[d] = true, true
		}
	case opLookAll:
		for _, d := range k.dirs {
			if d.hasWaiter() {
				d.look, touched[d] = true, true
			}
		}
	case opChores, opFinish:
		maps.Copy(touched, k.failed)
	}
}

// enrol returns the claim's node, which is new unless it has been tried before.
func (k *clerk) enrol(claim locker.Claim) (*dir, *node, error) {
	d := k.dirs[claim.Key]
	if d == nil {
		d = &dir{key: claim.Key, path: k.layout.key(claim.Key), nodes: map[locker.ClaimID]*node{}}
	}
	n := d.nodes[claim.ID]
	switch {
	case n == nil:
		n = &node{id: claim.ID, owner: k.cfg.ID + "." + strconv.FormatUint(uint64(claim.ID), 10), limit: claim.Limit, queue: claim.Queue}
		if k.pathBytes.Load()+d.pathBytes(n) > maxPathBytes {
			return nil, nil, errSessionFull
		}
		k.pathBytes.Add(d.pathBytes(n))
		k.dirs[d.key], d.nodes[n.id] = d, n
	case n.unwanted:
		return nil, nil, errors.New("the claim's last node has yet to be deleted")
	}
	return d, n, nil
}

// settle goes round until each dir has nothing left to do, or has failed. The
// rule is one round: a multi for all keys, then a read for each contended one.
// A round calls the server for each dir that it leaves unsettled, so the end of
// ctx ends it.
func (k *clerk) settle(ctx context.Context, dirs []*dir) {
	// A dir that needs a scout only in a later round has had a write answered.
	if slices.ContainsFunc(dirs, (*dir).needsScout) {
		err := k.catchUp(ctx, k.link)
		k.eachDir(dirs, (*dir).needsScout, func(*dir) error { return err })
	}
	done := func(d *dir) bool { return d.err != nil || d.settled() }
	for dirs = slices.Clone(dirs); len(dirs) > 0; dirs = slices.DeleteFunc(dirs, done) {
		k.eachDir(dirs, (*dir).needsScout, func(d *dir) error { return k.scout(ctx, d) })
		k.write(ctx, dirs)
		k.eachDir(dirs, func(d *dir) bool { return d.look }, func(d *dir) error { return k.lookAt(ctx, d) })
	}
}

// eachDir keeps a dir's failure to that dir.
func (k *clerk) eachDir(dirs []*dir, needs func(*dir) bool, fn func(*dir) error) {
	var needy []*dir
	for _, d := range dirs {
		if d.err == nil && needs(d) {
			needy = append(needy, d)
		}
	}
	_ = forEach(needy, func(d *dir) error {
		d.err = fn(d)
		return nil
	})
}

// conclude fails the calls that are left, and notes what to come back to.
func (k *clerk) conclude(d *dir) {
	for _, n := range d.nodes {
		for _, c := range append(n.tries, n.releases...) {
			c.Finish(d.err)
		}
		n.tries, n.releases = nil, nil
	}
	d.err = nil
	if d.settled() {
		delete(k.failed, d)
	} else {
		k.failed[d] = true
	}
	if !k.chores[d] {
		k.chores[d], d.choresDue = true, time.Now().Add(choresAfter)
	}
}

// answer finishes a node's tries.
func (k *clerk) answer(n *node, standing locker.Standing) {
	answer := locker.Answer{Standing: standing, Fence: n.fence, Term: k.link.term()}
	if standing == locker.Waiting {
		answer.RetryAfter = safetyNet
	}
	for _, c := range n.tries {
		c.Res = answer
		c.Finish(nil)
	}
	n.tries = nil
}

// exists notes that n has been made.
func (k *clerk) exists(d *dir, n *node, name string, fence int64) {
	n.name, n.fence, n.unsure, d.exists, d.used = name, fence, false, true, true
	k.ifCurrent(k.link, func() { k.made[n.id] = made{path: d.path + "/" + name, fence: fence} })
}

// gone notes that n does not exist, and forgets it if it is unwanted.
func (k *clerk) gone(d *dir, n *node) {
	n.name, n.fence, n.unsure, n.waiting = "", 0, false, false
	k.ifCurrent(k.link, func() { delete(k.made, n.id) })
	if n.unwanted {
		delete(d.nodes, n.id)
		k.pathBytes.Add(-d.pathBytes(n))
		for _, c := range n.releases {
			c.Finish(nil)
		}
		for _, c := range n.tries { // overtaken by its release
			c.Finish(context.Canceled)
		}
		d.look = d.look || d.hasWaiter()
	}
}
