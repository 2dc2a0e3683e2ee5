package zklock

import (
	"context"
	"errors"
	"maps"
	"slices"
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
	opLabel      // a renewal has brought the claim's label
	opRefresh    // a watch on the key has fired
	opEntered    // a watch has admitted the claim
	opRefreshAll // the zkSession has reconnected
	opDeferred   // see deferred.go
	opFinish     // do the deferred work, due or not
)

type op struct {
	locker.Claim
	kind opKind
}

type call = batch.Call[op, locker.Answer]

// A batchWorker applies batches of calls. Only the batcher's goroutine touches it,
// and that hands each key to at most one other at a time.
type batchWorker struct {
	*session
	zkSession     *zkSession
	keys          map[string]*keyState
	failed        map[*keyState]bool // with work left over from an earlier batch
	deferred      map[*keyState]bool
	deferredTimer *batch.Timer

	pathBytes atomic.Int64 // of all the claims' nodes
}

func newBatchWorker(s *session) *batchWorker {
	return &batchWorker{session: s, deferredTimer: batch.NewTimer(func() { s.calls.Go(op{kind: opDeferred}) })}
}

func (w *batchWorker) send(ctx context.Context, calls []*call) error {
	z, err := w.currentZKSession()
	if err != nil {
		return err
	}
	if z != w.zkSession { // the nodes went with the old one
		w.zkSession, w.keys, w.failed, w.deferred = z, map[string]*keyState{}, map[*keyState]bool{}, map[*keyState]bool{}
		w.pathBytes.Store(0)
	}
	touched := map[*keyState]bool{}
	kinds := map[opKind]bool{}
	for _, c := range calls {
		w.assign(c, touched)
		kinds[c.Req.kind] = true
	}

	keys := slices.Collect(maps.Keys(touched))
	w.runRounds(ctx, keys)
	for _, k := range keys {
		w.finishBatch(k)
	}
	if kinds[opDeferred] || kinds[opFinish] {
		w.doDeferred(ctx, kinds[opFinish])
	}
	if len(w.deferred)+len(w.failed) > 0 {
		w.deferredTimer.Set(deferFor)
	}
	return nil
}

// assign gives a call to the node or key that it is about.
func (w *batchWorker) assign(c *call, touched map[*keyState]bool) {
	k := w.keys[c.Req.Key]
	switch c.Req.kind {
	case opTry:
		k, n, err := w.register(c.Req.Claim)
		if err != nil {
			c.Finish(err)
			return
		}
		n.tries = append(n.tries, c)
		k.needsRefresh = k.needsRefresh || n.name != "" // a repeated try is answered from the line
		touched[k] = true
	case opRelease:
		if k != nil && k.claims[c.Req.ID] != nil {
			n := k.claims[c.Req.ID]
			n.releases = append(n.releases, c)
			n.unwanted, touched[k] = true, true
		}
	case opLabel:
		if k != nil && k.claims[c.Req.ID] != nil && (k.claims[c.Req.ID].label == "" || k.claims[c.Req.ID].labelIsDue) {
			n := k.claims[c.Req.ID]
			n.label, n.labelIsDue, touched[k] = c.Req.Label, true, true
		}
	case opRefresh:
		if k != nil {
			k.needsRefresh, touched[k] = true, true
		}
	case opEntered:
		if k != nil {
			if n := k.claims[c.Req.ID]; n != nil && n.waiting && n.limit == 1 && n.fence == c.Req.Fence {
				n.waiting, n.admittedAt = false, time.Now()
			}
			k.needsRefresh, touched[k] = k.needsRefresh || k.hasWaiter(), true
		}
	case opRefreshAll:
		for _, k := range w.keys {
			if k.hasWaiter() {
				k.needsRefresh, touched[k] = true, true
			}
		}
	case opDeferred, opFinish:
		maps.Copy(touched, w.failed)
	}
}

// register returns the claim's node, which is new unless it has been tried before.
func (w *batchWorker) register(claim locker.Claim) (*keyState, *claimState, error) {
	k := w.keys[claim.Key]
	if k == nil {
		k = &keyState{key: claim.Key, path: w.layout.key(claim.Key), claims: map[locker.ClaimID]*claimState{}}
	}
	n := k.claims[claim.ID]
	switch {
	case n == nil:
		n = &claimState{id: claim.ID, claimName: w.cfg.ClaimName(claim.ID), limit: claim.Limit, staysInLine: claim.Queue}
		if w.pathBytes.Load()+k.pathBytes(n) > maxPathBytes {
			return nil, nil, errSessionFull
		}
		w.pathBytes.Add(k.pathBytes(n))
		w.keys[k.key], k.claims[n.id] = k, n
	case n.unwanted:
		return nil, nil, errors.New("the claim's last node has yet to be deleted")
	}
	return k, n, nil
}

// runRounds goes on until each key has nothing left to do, or has failed. The
// rule is one round: a multi for all keys, then a read for each contended one.
// Each round calls the server, so the end of ctx fails the keys that are left.
func (w *batchWorker) runRounds(ctx context.Context, keys []*keyState) {
	// One sync is enough: a later round follows a write that was answered, which is as good.
	if slices.ContainsFunc(keys, (*keyState).needsPreRead) {
		err := w.sync(ctx, w.zkSession)
		w.eachKey(keys, (*keyState).needsPreRead, func(*keyState) error { return err })
	}
	keys = slices.Clone(keys)
	for len(keys) > 0 {
		w.eachKey(keys, (*keyState).needsPreRead, func(k *keyState) error { return w.preRead(ctx, k) })
		w.write(ctx, keys)
		w.eachKey(keys, func(k *keyState) bool { return k.needsRefresh }, func(k *keyState) error { return w.refresh(ctx, k) })
		keys = slices.DeleteFunc(keys, func(k *keyState) bool { return k.err != nil || k.isDone() })
	}
}

// eachKey calls fn, side by side, for the keys that need it and have not failed.
// An error fails only its own key.
func (w *batchWorker) eachKey(keys []*keyState, needs func(*keyState) bool, fn func(*keyState) error) {
	chosen := slices.DeleteFunc(slices.Clone(keys), func(k *keyState) bool { return k.err != nil || !needs(k) })
	_ = forEach(chosen, func(k *keyState) error {
		k.err = fn(k)
		return nil
	})
}

// finishBatch fails the calls that are left, and notes what to come back to.
func (w *batchWorker) finishBatch(k *keyState) {
	for _, n := range k.claims {
		for _, c := range append(n.tries, n.releases...) {
			c.Finish(k.err)
		}
		n.tries, n.releases = nil, nil
	}
	k.err = nil
	if k.isDone() {
		delete(w.failed, k)
	} else {
		w.failed[k] = true
	}
	if !w.deferred[k] {
		w.deferred[k], k.deferredDue = true, time.Now().Add(deferFor)
	}
}

// answer finishes a node's tries.
func (w *batchWorker) answer(n *claimState, standing locker.Standing) {
	answer := locker.Answer{Standing: standing, Fence: n.fence, Term: w.zkSession.term()}
	if standing == locker.Waiting {
		answer.RetryAfter = recheckInterval
	}
	for _, c := range n.tries {
		c.Res = answer
		c.Finish(nil)
	}
	n.tries = nil
}

func (w *batchWorker) markCreated(k *keyState, n *claimState, name string, fence int64) {
	n.name, n.fence, n.unconfirmed = name, fence, false
	k.exists, k.used = true, true
	w.ifCurrent(w.zkSession, func() { w.created[n.id] = createdNode{path: k.path + "/" + name, fence: fence} })
}

// markAbsent notes that n does not exist, and forgets it if it is unwanted.
func (w *batchWorker) markAbsent(k *keyState, n *claimState) {
	n.name, n.fence, n.unconfirmed, n.waiting = "", 0, false, false
	w.ifCurrent(w.zkSession, func() { delete(w.created, n.id) })
	if n.unwanted {
		delete(k.claims, n.id)
		w.pathBytes.Add(-k.pathBytes(n))
		for _, c := range n.releases {
			c.Finish(nil)
		}
		for _, c := range n.tries { // overtaken by its release
			c.Finish(context.Canceled)
		}
		k.needsRefresh = k.needsRefresh || k.hasWaiter()
	}
}
