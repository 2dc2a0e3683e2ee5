package zklock

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/joblock/joblock/internal/batch"
	"github.com/joblock/joblock/locker"
)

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

// A node is a claim's ephemeral node, made or not.
type node struct {
	id      locker.ClaimID
	owner   string
	limit   int
	queue   bool
	name    string // empty until it is known to exist
	fence   int64
	unsure  bool      // a create has been sent and not answered
	waiting bool      // it has been seen outside the holders
	entered time.Time // when it stopped waiting; zero once its record says so

	// While unwanted, it is deleted until that is confirmed or the link dies.
	unwanted bool
	tries    []*call // of the current batch
	releases []*call // likewise; or tries, to be answered once it is gone
}

// A dir is a key's persistent node, which has the line as its children.
type dir struct {
	key, path string
	exists    bool // as far as is known
	busy      bool // others were in line when last seen
	used      bool // this session has had a node in it
	nodes     map[locker.ClaimID]*node
	todo      []*node // those with a call, or unwanted
	look      bool    // the line must be read
	watched   map[string]bool
	choresDue time.Time
	err       error // of the current batch
}

// A clerk applies batches of calls. Only the batcher's goroutine touches it,
// and that hands each dir to at most one other at a time.
type clerk struct {
	*session
	link   *link
	dirs   map[string]*dir
	failed map[*dir]bool // with work left over from an earlier batch
	chores map[*dir]bool
	alarm  *batch.Alarm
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
	}
	touched := map[*dir]bool{}
	var chores *call
	for _, c := range calls {
		if k.take(c, touched); c.Req.kind == opFinish || c.Req.kind == opChores && chores == nil {
			chores = c
		}
	}

	dirs := slices.Collect(maps.Keys(touched))
	k.settle(ctx, dirs)
	for _, d := range dirs {
		k.conclude(d)
	}
	if chores != nil {
		k.doChores(ctx, chores.Req.kind == opFinish)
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
		if d == nil {
			d = &dir{key: c.Req.Key, path: k.layout.locks + "/" + escape(c.Req.Key), nodes: map[locker.ClaimID]*node{}}
			k.dirs[d.key] = d
		}
		n := d.nodes[c.Req.ID]
		if n == nil {
			n = &node{id: c.Req.ID, owner: k.cfg.ID + "." + strconv.FormatUint(uint64(c.Req.ID), 10), limit: c.Req.Limit, queue: c.Req.Queue}
			d.nodes[n.id] = n
		}
		if n.unwanted {
			c.Finish(errors.New("the claim's last node has yet to be deleted"))
			return
		}
		d.add(n)
		n.tries, d.look, touched[d] = append(n.tries, c), d.look || n.name != "", true
	case opRelease:
		if d != nil && d.nodes[c.Req.ID] != nil {
			n := d.nodes[c.Req.ID]
			d.add(n)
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

func (d *dir) add(n *node) {
	if len(n.tries) == 0 && !n.unwanted {
		d.todo = append(d.todo, n)
	}
}

func (d *dir) hasWaiter() bool {
	for _, n := range d.nodes {
		if n.waiting && !n.unwanted {
			return true
		}
	}
	return false
}

// settle goes round until each dir has nothing left to do, or has failed. The
// rule is one round: a multi for all keys, then a read for each contended one.
func (k *clerk) settle(ctx context.Context, dirs []*dir) {
	for dirs = slices.Clone(dirs); len(dirs) > 0; dirs = slices.DeleteFunc(dirs, (*dir).settled) {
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

func (d *dir) settled() bool {
	d.todo = slices.DeleteFunc(d.todo, func(n *node) bool { return d.nodes[n.id] != n || len(n.tries) == 0 && !n.unwanted })
	return d.err != nil || len(d.todo) == 0 && !d.look
}

// conclude fails the calls that are left, and notes what to come back to.
func (k *clerk) conclude(d *dir) {
	for _, n := range d.todo {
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

// turnAway answers a node's tries once it is gone.
func (n *node) turnAway(answer locker.Answer) {
	for _, c := range n.tries {
		c.Res = answer
	}
	n.unwanted, n.releases, n.tries = true, append(n.releases, n.tries...), nil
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
		for _, c := range n.releases {
			c.Finish(nil)
		}
		for _, c := range n.tries { // overtaken by its release
			c.Finish(context.Canceled)
		}
		d.look = d.look || d.hasWaiter()
	}
}
