package zklock

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/joblock/joblock/locker"
)

// safetyNet is how often a waiter looks for itself, should a watch have failed.
const safetyNet = time.Minute

// overflows reports whether the sequence is about to stick at 2^31-1, where
// places would be alike. Newcomers then stay out until the line has emptied and
// the key's node has been deleted, which starts it again.
func (p place) overflows() bool { return p.sequence > 2_100_000_000 }

// A watch is what to do when the server's watch on a path fires. There is one
// for each path, however many waiters come and go.
type watch struct {
	key   string
	next  locker.ClaimID // if the node is deleted, nobody is left ahead of this claim
	fence int64
}

func (s *session) onEvent(l *link, e zk.Event) {
	s.mu.Lock()
	current := s.link == l
	w, watched := s.watches[e.Path]
	if current && e.State == zk.StateHasSession && e.Type == zk.EventSession {
		clear(s.watches) // the client sets them again, but does not say if it fails
	} else if current {
		delete(s.watches, e.Path)
	}
	s.mu.Unlock()

	switch {
	case !current:
	case watched:
		if e.Type == zk.EventNodeDeleted && w.next != 0 {
			s.cfg.Admit(w.next, w.fence)
		}
		s.calls.Go(op{kind: opLook, Claim: locker.Claim{Key: w.key}})
	case e.Type != zk.EventSession:
	case e.State == zk.StateHasSession:
		s.calls.Go(op{kind: opLookAll})
		s.cfg.Recheck()
	case e.State == zk.StateExpired:
		s.cfg.Recheck()
	}
}

// scout reads the line before a write: to find the nodes whose creation was
// never answered, and to spare a claim that will not queue two commits. The
// server must have caught up since the batch began.
func (k *clerk) scout(ctx context.Context, d *dir) error {
	children, err := k.link.children(ctx, d.path)
	if err != nil {
		return err
	}
	leaving := map[string]bool{}
	for _, n := range d.nodes {
		if n.unsure {
			if err := k.find(ctx, d, n, children); err != nil {
				return err
			}
		}
		leaving[n.name] = n.unwanted
	}
	l := newLine(slices.DeleteFunc(children, func(name string) bool { return leaving[name] }))
	d.busy = len(l.places) > 0
	for _, n := range d.nodes {
		if n.wouldNotQueue() && !n.unsure && (l.holders < len(l.places) || l.holders >= n.limit) {
			n.turnAway(locker.Answer{Standing: locker.Busy})
		}
	}
	return nil
}

// find leaves n unsure if its node goes while it is being read.
func (k *clerk) find(ctx context.Context, d *dir, n *node, children []string) error {
	i := slices.IndexFunc(children, func(name string) bool { return strings.HasPrefix(name, n.owner+"-") })
	if i < 0 {
		n.unsure = false
		return nil
	}
	_, locks, err := k.link.get(ctx, k.layout.locks)
	if err != nil {
		return except(err, zk.ErrNoNode)
	}
	_, stat, err := k.link.get(ctx, d.path+"/"+children[i])
	if err == nil {
		k.exists(d, n, children[i], fenceBase(locks)+stat.Czxid)
		d.look = true
	}
	return except(err, zk.ErrNoNode)
}

// lookAt reads the line, answers or admits each of this session's nodes in it,
// and sets a watch for the first that must wait. A server that lags can only
// show too many nodes ahead, never too few.
func (k *clerk) lookAt(ctx context.Context, d *dir) error {
	children, err := k.link.children(ctx, d.path)
	if err != nil {
		return err
	}
	l := newLine(children)
	index := make(map[string]int, len(l.places))
	for i, p := range l.places {
		index[p.name] = i
	}

	var first *node
	for _, n := range d.nodes {
		i, inLine := index[n.name]
		switch {
		case n.name == "" || n.unwanted:
		case !inLine:
			k.gone(d, n)
			k.cfg.Recheck()
		case l.places[i].overflows():
			n.turnAway(locker.Answer{Standing: locker.Paused, RetryAfter: 3 * choresAfter})
		case i < l.holders:
			if n.waiting {
				n.waiting, n.entered = false, time.Now()
				k.cfg.Admit(n.id, n.fence)
			}
			k.answer(n, locker.Held)
		case !n.queue:
			n.turnAway(locker.Answer{Standing: locker.Busy})
		default:
			n.waiting = true
			k.answer(n, locker.Waiting)
			if first == nil || i < index[first.name] {
				first = n
			}
		}
	}
	if first == nil {
		d.look = false
		return nil
	}
	return k.watchFor(ctx, d, first, l.places[:index[first.name]])
}

// watchFor leaves d.look set if the line may have moved since it was read. An
// exclusive claim watches only the node ahead, so a release wakes one process.
func (k *clerk) watchFor(ctx context.Context, d *dir, n *node, ahead []place) error {
	name, w := d.path, watch{key: d.key}
	if n.limit == 1 {
		name += "/" + ahead[len(ahead)-1].name
		if len(ahead) == 1 {
			w.next, w.fence = n.id, n.fence
		}
	}
	set := false
	k.ifCurrent(k.link, func() {
		_, set = k.watches[name]
		k.watches[name] = w
		maps.DeleteFunc(d.watched, func(name string, _ bool) bool { return k.watches[name].key == "" })
	})
	if d.watched == nil {
		d.watched = map[string]bool{}
	}
	d.watched[name] = true
	if set { // if it fires, however soon, another look follows
		d.look = false
		return nil
	}

	err := k.link.do(ctx, name, func() (err error) {
		if n.limit == 1 {
			_, _, _, err = k.link.conn.GetW(name)
			d.look = err != nil
		} else {
			_, _, _, err = k.link.conn.ChildrenW(name)
		}
		return err
	})
	if err != nil {
		k.ifCurrent(k.link, func() { delete(k.watches, name) })
	}
	return except(err, zk.ErrNoNode)
}
