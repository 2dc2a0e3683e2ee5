package redislock

import (
	"sync"
	"time"
)

// A primary that had replicas, did not answer for suspectAfter and then has none
// may have been frozen and replaced. To the script that looks like a replica
// which left in good order. The primary is not believed for as long as Sentinel
// may take to demote it.
const (
	suspectAfter = 3 * time.Second
	suspectFor   = 30 * time.Second
)

type serverState struct {
	epoch, fence int64 // the highest that have been seen
	replicated   bool
}

// A view is what a session remembers of the server between batches.
type view struct {
	mu sync.Mutex
	serverState
	lastReply    time.Time
	suspectUntil time.Time
}

func (v *view) current() serverState {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.serverState
}

// updateView takes in a reply, and reports whether the primary may have been replaced.
func (s *session) updateView(r reply) (suspect bool) {
	v, now := &s.view, time.Now()
	v.mu.Lock()
	isFirst, isNewEpoch := v.epoch == 0, r.epoch > v.epoch
	switch {
	case isNewEpoch || r.replicas > 0:
		v.suspectUntil = time.Time{}
	case v.replicated && now.Sub(v.lastReply) > suspectAfter:
		v.suspectUntil = now.Add(suspectFor)
	}
	v.serverState = serverState{epoch: max(v.epoch, r.epoch), fence: max(v.fence, r.fence), replicated: r.replicas > 0}
	v.lastReply = now
	suspect = now.Before(v.suspectUntil)
	v.mu.Unlock()

	if isNewEpoch && r.pause > 0 {
		s.cfg.Logger.Warn("joblock: Redis has just started, been promoted or lost data, and may have forgotten running jobs; new locks wait until those have taken their leases up again; a server that only tests use can skip this with redislock.Disposable, or ?disposable=true in a URL",
			"hash", s.server.hash, "pause", r.pause)
	}
	if isNewEpoch && !isFirst {
		s.cfg.Recheck()
		s.mustResubscribe.Store(true)
	}
	return suspect
}
