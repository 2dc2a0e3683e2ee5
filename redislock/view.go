package redislock

import (
	"sync"
	"time"
)

// A primary that had replicas, went unheard for doubtAfter and then has none
// may have been frozen and replaced. To the script that looks like a replica
// which left in good order. The primary is not believed for as long as Sentinel
// may take to demote it.
const (
	doubtAfter = 3 * time.Second
	doubtFor   = 30 * time.Second
)

// A view is what a session remembers of the server between batches.
type view struct {
	mu           sync.Mutex
	epoch, fence int64
	replicated   bool
	heard        time.Time
	doubtUntil   time.Time
}

// learn takes in a reply, and reports whether the server is in doubt.
func (s *session) learn(r reply) bool {
	v, now := &s.view, time.Now()
	v.mu.Lock()
	first, renewed := v.epoch == 0, r.epoch > v.epoch
	switch {
	case renewed || r.replicas > 0:
		v.doubtUntil = time.Time{}
	case v.replicated && now.Sub(v.heard) > doubtAfter:
		v.doubtUntil = now.Add(doubtFor)
	}
	v.epoch, v.fence = max(v.epoch, r.epoch), max(v.fence, r.fence)
	v.replicated, v.heard = r.replicas > 0, now
	doubted := now.Before(v.doubtUntil)
	v.mu.Unlock()

	if renewed && r.pause > 0 {
		s.cfg.Logger.Warn("joblock: Redis has just started, been promoted or lost data, and may have forgotten running jobs; new locks wait until those have taken their leases up again",
			"hash", s.server.hash, "pause", r.pause)
	}
	if renewed && !first {
		s.cfg.Recheck()
		s.moved.Store(true)
	}
	return doubted
}
