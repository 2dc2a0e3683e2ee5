package zklock

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/joblock/joblock/locker"
)

type check struct {
	id locker.ClaimID
	made
}

// Renew is the heartbeat: a multi that checks each claim's node. Unlike a read
// or a sync, which a server that is cut off still answers, it needs a majority,
// and it fires no watch.
func (s *session) Renew(ctx context.Context, claims []locker.Claim) (locker.Renewal, error) {
	var renewal locker.Renewal
	l, err := s.currentLink()
	if err != nil {
		return renewal, err
	}
	checks := make([]check, 0, len(claims)+1)
	s.mu.Lock()
	for _, c := range claims {
		if m := s.made[c.ID]; s.link == l && m.fence == c.Fence {
			checks = append(checks, check{c.ID, m})
		} else {
			renewal.Lost = append(renewal.Lost, c.ID)
		}
	}
	s.mu.Unlock()
	if len(checks) == 0 {
		checks = append(checks, check{made: made{path: s.layout.locks, version: -1}})
	}

	sent := time.Now()
	for _, run := range split(checks, func(c check) int { return len(c.path) + opOverhead }) {
		if err := s.check(ctx, l, run, &renewal); err != nil {
			return locker.Renewal{}, err
		}
	}
	l.mu.Lock()
	l.acknowledged(beat{sent: sent, acked: time.Now()})
	renewal.Next = l.period()
	l.mu.Unlock()
	renewal.Term = l.term()
	return renewal, nil
}

func (s *session) check(ctx context.Context, l *link, checks []check, renewal *locker.Renewal) error {
	ops := make([]any, len(checks))
	for i, c := range checks {
		ops[i] = &zk.CheckVersionRequest{Path: c.path, Version: c.version}
	}
	_, failed, err := l.multi(ctx, s.layout.locks, ops)
	if failed < 0 || !errors.Is(err, zk.ErrNoNode) && !errors.Is(err, zk.ErrBadVersion) {
		return err
	}

	// That was a beat all the same: the leader checks the session first, and
	// commits the refusal. But it says nothing of the nodes after the first.
	var mu sync.Mutex
	return forEach(checks[failed:], func(c check) error {
		data, stat, err := l.get(ctx, c.path)
		mu.Lock()
		defer mu.Unlock()
		switch {
		case errors.Is(err, zk.ErrNoNode):
			renewal.Lost = append(renewal.Lost, c.id)
		case err != nil:
			return err
		case decode(data).revoked:
			renewal.Revoked = append(renewal.Revoked, c.id)
		default:
			s.noteVersion(l, c.id, c.path, stat.Version)
		}
		return nil
	})
}

func (s *session) noteVersion(l *link, id locker.ClaimID, path string, version int32) {
	s.ifCurrent(l, func() {
		if m := s.made[id]; m.path == path {
			m.version = version
			s.made[id] = m
		}
	})
}
