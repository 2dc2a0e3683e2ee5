package redislock

import (
	"sync"
	"time"
)

// A primary that had replicas, did not answer for stallAfter and then has none
// may have been frozen and replaced. To the script that looks like a replica
// which left in good order.
const stallAfter = 3 * time.Second

// A serverState is what the script reports of the server.
type serverState struct {
	epoch, fence int64
	acksNeeded   int64 // 0 if it has no replicas
	silent       bool  // its replicas have stopped acknowledging, whether or not it has dropped them since
	anonymous    bool  // its scripts cannot read its replication ID
}

// A view is what a session remembers of the server between batches.
type view struct {
	mu          sync.Mutex
	serverState // with the highest epoch and fence that have been seen
	lastReply   time.Time
	pauseEnds   time.Time
	doubt       *doubt // nil while the primary is believed
}

func (v *view) current() serverState {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.serverState
}

// updateView takes in a reply, and returns the doubt that the primary is in, if any.
// The batch has waited up to ackWait for replicas, which may have been its last chance.
func (s *session) updateView(r *reply, ackWait time.Duration, wasLastChance bool) *doubt {
	v, now := &s.view, time.Now()
	v.mu.Lock()
	isFirst, isNewEpoch := v.epoch == 0, r.epoch > v.epoch
	acked := r.acksNeeded > 0 && r.acks >= r.acksNeeded
	unanswered := now.Sub(v.lastReply)
	if r.acks == 0 {
		unanswered -= ackWait
	}
	if isNewEpoch {
		v.endDoubtLocked()
	}
	switch {
	case s.store.withoutAck:
	case acked:
		v.endDoubtLocked()
	case r.silent, r.acksNeeded > 0 && wasLastChance:
		s.doubtLocked(r)
	case r.acksNeeded > 0: // the script has heard from a replica, unless the server is anonymous
		if !r.anonymous {
			v.endDoubtLocked()
		}
	case v.acksNeeded > 0 && !isNewEpoch && !v.silent && unanswered > stallAfter:
		s.doubtLocked(r).outlivesReplicas = true
	case v.doubt != nil && (v.doubt.outlivesReplicas || r.anonymous && now.Sub(v.doubt.since) > stallAfter):
		s.doubtLocked(r)
	default: // the replicas have left in good order
		v.endDoubtLocked()
	}
	epoch, fence := max(v.epoch, r.epoch), max(v.fence, r.fence)
	v.serverState = r.serverState
	v.epoch, v.fence, v.lastReply = epoch, fence, now
	isNewPause := isNewEpoch && r.pause > 0 && now.After(v.pauseEnds)
	v.pauseEnds = now.Add(r.pause)
	doubt := v.doubt
	v.mu.Unlock()

	if isNewPause {
		s.cfg.Logger.Warn("joblock: Redis may have forgotten running jobs, by a restart, a promotion or a loss of data; new locks wait until those have taken their leases up again; a server that only tests use can skip this with redislock.Disposable, or ?disposable=true in a URL",
			"hash", s.server.hash, "pause", r.pause)
	}
	if isNewEpoch && !isFirst {
		s.cfg.Recheck()
		s.mustResubscribe.Store(true)
	}
	return doubt
}

func (v *view) endDoubtLocked() {
	if v.doubt != nil {
		v.doubt.end()
		v.doubt = nil
	}
}
