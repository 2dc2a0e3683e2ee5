package zklock

import (
	"time"

	"github.com/joblock/joblock/locker"
)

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
	look      bool // the line must be read
	watched   map[string]bool
	choresDue time.Time
	err       error // of the current batch
}

// turnAway answers a node's tries once it is gone.
func (n *node) turnAway(answer locker.Answer) {
	for _, c := range n.tries {
		c.Res = answer
	}
	n.unwanted, n.releases, n.tries = true, append(n.releases, n.tries...), nil
}

// wouldNotQueue reports whether n is asked for now, and is no use unless it enters.
func (n *node) wouldNotQueue() bool {
	return !n.queue && n.name == "" && len(n.tries) > 0 && !n.unwanted
}

func (d *dir) has(match func(*node) bool) bool {
	for _, n := range d.nodes {
		if match(n) {
			return true
		}
	}
	return false
}

func (d *dir) hasWaiter() bool {
	return d.has(func(n *node) bool { return n.waiting && !n.unwanted })
}

func (d *dir) needsScout() bool {
	return d.has(func(n *node) bool { return n.unsure || d.busy && n.wouldNotQueue() })
}

func (d *dir) settled() bool {
	return !d.look && !d.has(func(n *node) bool { return len(n.tries) > 0 || n.unwanted })
}

// pathBytes is the most that n's path takes up in a transaction.
func (d *dir) pathBytes(n *node) int64 {
	const lengthLimitAndSequence = 24
	return int64(len(d.path) + len(n.owner) + lengthLimitAndSequence)
}
