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
	createdNode
}

// Renew is the heartbeat: a multi that checks each claim's node. Unlike a read
// or a sync, which a server that is cut off still answers, it needs a majority,
// and it fires no watch.
func (s *session) Renew(ctx context.Context, claims []locker.Claim) (locker.Renewal, error) {
	var renewal locker.Renewal
	z, err := s.currentZKSession()
	if err != nil {
		return renewal, err
	}
	checks := make([]check, 0, len(claims)+1)
	s.mu.Lock()
	for _, c := range claims {
		if m := s.created[c.ID]; s.current == z && m.fence == c.Fence {
			checks = append(checks, check{c.ID, m})
			if c.Label != "" {
				s.calls.Go(op{kind: opLabel, Claim: c})
			}
		} else {
			renewal.Lost = append(renewal.Lost, c.ID)
		}
	}
	s.mu.Unlock()
	if len(checks) == 0 {
		checks = append(checks, check{createdNode: createdNode{path: s.layout.locks, version: -1}})
	}

	sent := time.Now()
	for _, run := range split(checks, func(c check) int { return len(c.path) + opOverhead }) {
		if err := s.check(ctx, z, run, &renewal); err != nil {
			return locker.Renewal{}, err
		}
	}
	z.mu.Lock()
	z.acknowledged(heartbeat{sent: sent, acked: time.Now()})
	renewal.Next = z.period()
	z.mu.Unlock()
	renewal.Term = z.term()
	return renewal, nil
}

func (s *session) check(ctx context.Context, z *zkSession, checks []check, renewal *locker.Renewal) error {
	ops := make([]any, len(checks))
	for i, c := range checks {
		ops[i] = &zk.CheckVersionRequest{Path: c.path, Version: c.version}
	}
	_, failed, err := z.multi(ctx, s.layout.locks, ops)
	if failed < 0 || !errors.Is(err, zk.ErrNoNode) && !errors.Is(err, zk.ErrBadVersion) {
		return err
	}

	// That was a heartbeat all the same: the leader checks the session first, and
	// commits the refusal. But it says nothing of the nodes after the first.
	var mu sync.Mutex
	return forEach(checks[failed:], func(c check) error {
		data, stat, err := z.get(ctx, c.path)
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
			s.recordVersion(z, c.id, c.path, stat.Version)
		}
		return nil
	})
}

func (s *session) recordVersion(z *zkSession, id locker.ClaimID, path string, version int32) {
	s.ifCurrent(z, func() {
		if m := s.created[id]; m.path == path {
			m.version = version
			s.created[id] = m
		}
	})
}
