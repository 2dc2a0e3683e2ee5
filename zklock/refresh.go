package zklock

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/joblock/joblock/internal/wakeup"
	"github.com/joblock/joblock/locker"
)

// recheckInterval is how often a waiter reads the line, in case a watch has failed.
const recheckInterval = time.Minute

// overflows reports whether the sequence is about to stick at 2^31-1, where
// places would be alike. Newcomers then stay out until the line has emptied and
// the key's node has been deleted, which starts it again.
func (p place) overflows() bool { return p.sequence > 2_100_000_000 }

// A watch is what to do when the server's watch on a path fires. There is one
// for each path, however many waiters come and go.
type watch struct {
	key     string
	toAdmit locker.ClaimID // if the node is deleted, nobody is left ahead of this claim
	fence   int64
}

func (s *session) onEvent(z *zkSession, e zk.Event) {
	s.mu.Lock()
	current := s.current == z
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
		if e.Type == zk.EventNodeDeleted && w.toAdmit != 0 {
			s.cfg.Admit(w.toAdmit, w.fence)
			s.calls.Go(op{kind: opEntered, Claim: locker.Claim{ID: w.toAdmit, Key: w.key, Fence: w.fence}})
		} else {
			s.calls.Go(op{kind: opRefresh, Claim: locker.Claim{Key: w.key}})
		}
	case e.Type != zk.EventSession:
	case e.State == zk.StateHasSession:
		s.calls.Go(op{kind: opRefreshAll})
		s.cfg.Recheck()
	case e.State == zk.StateExpired:
		s.cfg.Recheck()
	}
}

// preRead reads the line before a write: to find the nodes whose creation was
// never answered, and to spare a claim that will not queue two commits. The
// server must have caught up since the batch began.
func (w *batchWorker) preRead(ctx context.Context, k *keyState) error {
	children, err := w.zkSession.children(ctx, k.path)
	if err != nil {
		return err
	}
	leaving := map[string]bool{}
	for _, n := range k.claims {
		if n.unconfirmed {
			if err := w.findUnconfirmed(ctx, k, n, children); err != nil {
				return err
			}
		}
		leaving[n.name] = n.unwanted
	}
	line := newLine(slices.DeleteFunc(children, func(name string) bool { return leaving[name] }))
	k.busy = len(line.places) > 0
	for _, n := range k.claims {
		if n.isNewAndWillNotWait() && !n.unconfirmed && !line.Admits(n.limit) {
			n.reject(locker.Answer{Standing: locker.Busy})
		}
	}
	return nil
}

// findUnconfirmed leaves n unconfirmed if its node goes while it is being read.
func (w *batchWorker) findUnconfirmed(ctx context.Context, k *keyState, n *claimState, children []string) error {
	i := slices.IndexFunc(children, func(name string) bool { return strings.HasPrefix(name, n.claimName+"-") })
	if i < 0 {
		n.unconfirmed = false
		return nil
	}
	_, locks, err := w.zkSession.get(ctx, w.layout.locks)
	if err != nil {
		return except(err, zk.ErrNoNode)
	}
	_, stat, err := w.zkSession.get(ctx, k.path+"/"+children[i])
	if err == nil {
		w.markCreated(k, n, children[i], fenceBase(locks)+stat.Czxid)
		k.needsRefresh = true
	}
	return except(err, zk.ErrNoNode)
}

// refresh reads the line, answers or admits each of this session's nodes in it,
// and sets a watch for the first that must wait. A server that lags can only
// show too many nodes ahead, never too few.
func (w *batchWorker) refresh(ctx context.Context, k *keyState) error {
	children, err := w.zkSession.children(ctx, k.path)
	if err != nil {
		return err
	}
	line := newLine(children)
	index := map[string]int{} // of this session's nodes
	for i, p := range line.places {
		if strings.HasPrefix(p.name, w.cfg.ID) {
			index[p.name] = i
		}
	}

	var first *claimState
	mayBeWatched := false
	for _, n := range k.claims {
		i, inLine := index[n.name]
		switch {
		case n.name == "" || n.unwanted:
		case !inLine:
			w.markAbsent(k, n)
			w.cfg.Recheck()
		case line.places[i].overflows():
			n.reject(locker.Answer{Standing: locker.Paused, RetryAfter: 3 * deferFor})
		case line.places[i].held:
			// A node behind may have seen this one waiting, and be watching for it to enter.
			isFollowed := slices.ContainsFunc(line.places[i+1:], func(p place) bool { return !strings.HasPrefix(p.name, w.cfg.ID) })
			if isFollowed && n.limit > 1 && n.limit != locker.SharedLimit && (n.waiting || len(n.tries) > 0) {
				mayBeWatched, n.admittedAt = true, time.Now()
			}
			if n.waiting {
				n.waiting, n.admittedAt = false, time.Now()
				w.cfg.Admit(n.id, n.fence)
			}
			w.answer(n, locker.Held)
		case !n.staysInLine:
			n.reject(locker.Answer{Standing: locker.Busy})
		default:
			n.waiting = true
			w.answer(n, locker.Waiting)
			if first == nil || i < index[first.name] {
				first = n
			}
		}
	}
	if mayBeWatched {
		w.writeRecords(ctx, k)
	}
	if first == nil {
		k.needsRefresh = false
		return nil
	}
	return w.watchFor(ctx, k, first, line.places[:index[first.name]])
}

// watchFor leaves k.needsRefresh set if the line may have moved since it was read.
// A waiter that enters rewrites its node, which fires a watch on it.
func (w *batchWorker) watchFor(ctx context.Context, k *keyState, n *claimState, ahead []place) error {
	event, i := wakeup.Choose(n.limit, ahead, func(p place) (int, bool) { return p.limit, p.held })
	if n.limit == 1 && i > 0 { // it then reads the line while the last one ahead works, and not afterwards
		i--
	}
	if event != wakeup.AnyLeaves {
		name, wt := k.path+"/"+ahead[i].name, watch{key: k.key}
		if len(ahead) == 1 {
			wt.toAdmit, wt.fence = n.id, n.fence
		}
		hasEntered := false
		err := w.setWatch(ctx, k, name, wt, func() error {
			data, _, _, err := w.zkSession.conn.GetW(name)
			hasEntered = event == wakeup.Enters && decode(data).since != 0
			k.needsRefresh = err != nil // if the node is still there, the line has not moved
			return err
		})
		if err != nil || !hasEntered {
			return err
		}
	}
	k.needsRefresh = true
	return w.setWatch(ctx, k, k.path, watch{key: k.key}, func() error {
		children, _, _, err := w.zkSession.conn.ChildrenW(k.path)
		k.needsRefresh = err != nil || !containsAll(children, ahead) || event != wakeup.AnyLeaves
		return err
	})
}

func containsAll(children []string, places []place) bool {
	missing := make(map[string]bool, len(places))
	for _, p := range places {
		missing[p.name] = true
	}
	for _, name := range children {
		delete(missing, name)
	}
	return len(missing) == 0
}

// setWatch calls set, unless the server has that watch already.
func (w *batchWorker) setWatch(ctx context.Context, k *keyState, name string, wt watch, set func() error) error {
	alreadySet := false
	w.ifCurrent(w.zkSession, func() {
		_, alreadySet = w.watches[name]
		w.watches[name] = wt
		maps.DeleteFunc(k.watched, func(name string, _ bool) bool { return w.watches[name].key == "" })
	})
	if k.watched == nil {
		k.watched = map[string]bool{}
	}
	k.watched[name] = true
	if alreadySet { // if it fires, however soon, another refresh follows
		k.needsRefresh = false
		return nil
	}
	err := w.zkSession.do(ctx, name, set)
	if err != nil {
		w.ifCurrent(w.zkSession, func() { delete(w.watches, name) })
	}
	return except(err, zk.ErrNoNode)
}
