package zklock

import (
	"time"

	"github.com/joblock/joblock/locker"
)

// A claimState is what the batchWorker knows of a claim's ephemeral node, created or not.
type claimState struct {
	id          locker.ClaimID
	claimName   string
	limit       int
	staysInLine bool
	name        string // empty until it is known to exist
	fence       int64
	unconfirmed bool      // a create has been sent and not answered
	waiting     bool      // it has been seen outside the holders
	admittedAt  time.Time // when it stopped waiting; zero once its record says so
	label       string
	labelIsDue  bool // it is not in its record yet

	// While unwanted, it is deleted until that is confirmed or the zkSession dies.
	unwanted bool
	tries    []*call // of the current batch
	releases []*call // of the current batch, and rejected tries; all are answered once it is gone
}

// A keyState is what the batchWorker knows of a key's node, whose children are the line.
type keyState struct {
	key, path    string
	exists       bool // as far as is known
	busy         bool // others were in line when last seen
	used         bool // this session has had a node in it
	claims       map[locker.ClaimID]*claimState
	needsRefresh bool // the line must be read
	watched      map[string]bool
	deferredDue  time.Time
	err          error // of the current batch
}

// reject answers a node's tries once it is gone.
func (n *claimState) reject(answer locker.Answer) {
	for _, c := range n.tries {
		c.Res = answer
	}
	n.unwanted = true
	n.releases = append(n.releases, n.tries...)
	n.tries = nil
}

func (n *claimState) isNewAndWillNotWait() bool {
	return !n.staysInLine && n.name == "" && len(n.tries) > 0 && !n.unwanted
}

func (k *keyState) has(match func(*claimState) bool) bool {
	for _, n := range k.claims {
		if match(n) {
			return true
		}
	}
	return false
}

func (k *keyState) hasWaiter() bool {
	return k.has(func(n *claimState) bool { return n.waiting && !n.unwanted })
}

func (k *keyState) needsPreRead() bool {
	return k.has(func(n *claimState) bool { return n.unconfirmed || k.busy && n.isNewAndWillNotWait() })
}

func (k *keyState) isDone() bool {
	return !k.needsRefresh && !k.has(func(n *claimState) bool { return len(n.tries) > 0 || n.unwanted })
}

// pathBytes is the most that n's path takes up in a transaction.
func (k *keyState) pathBytes(n *claimState) int64 {
	const lengthLimitAndSequence = 24
	return int64(len(k.path) + len(n.claimName) + lengthLimitAndSequence)
}
