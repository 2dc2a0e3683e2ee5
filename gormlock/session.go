package gormlock

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/joblock/joblock/internal/batch"
	"github.com/joblock/joblock/locker"
)

// renewAtLeast bounds the time between renewals whatever the lease time, so
// that a revocation or a deleted row is soon noticed.
const renewAtLeast = 2 * time.Second

// A session has two lanes. The clerk's takes and releases claims, and upkeep
// does the rest, so that no backlog of calls can delay a renewal.
type session struct {
	cfg    locker.SessionConfig
	upkeep *lane
	clerk  *clerk
	calls  *batch.Batcher[op, result]

	life       context.Context
	stop       context.CancelFunc
	background sync.WaitGroup
}

func startSession(cfg locker.SessionConfig, upkeep, calls *lane) *session {
	s := &session{cfg: cfg, upkeep: upkeep}
	s.life, s.stop = context.WithCancel(context.Background())
	s.clerk = newClerk(s, calls)
	s.calls = batch.New(cfg.Timeout, s.clerk.send)
	s.background.Go(s.sweep)
	return s
}

func (s *session) name(c locker.Claim) name {
	return name{key: c.Key, claim: s.cfg.ID + "." + strconv.FormatUint(uint64(c.ID), 10)}
}

func (s *session) Try(ctx context.Context, claim locker.Claim) (locker.Answer, error) {
	r, err := s.calls.Do(ctx, op{kind: opTry, Claim: claim})
	return r.answer, err
}

func (s *session) Release(ctx context.Context, claim locker.Claim) error {
	release := op{kind: opRelease, Claim: claim}
	_, err := s.calls.Do(ctx, release)
	if ctx.Err() != nil { // it may never have reached the clerk, who must forget the claim
		s.calls.Go(release)
	}
	return err
}

func (s *session) Renew(ctx context.Context, claims []locker.Claim) (renewal locker.Renewal, err error) {
	s.calls.Go(op{kind: opPing})
	keys := make([]string, len(claims))
	for i, c := range claims {
		keys[i] = c.Key
	}
	slices.Sort(keys)
	keys = slices.Compact(keys)

	err = s.upkeep.do(ctx, func(c conn) error {
		renewal = locker.Renewal{
			Term: locker.Term{Until: time.Now().Add(s.cfg.TTL), TTL: s.cfg.TTL},
			Next: min(s.cfg.TTL/5, renewAtLeast),
		}
		if len(claims) == 0 {
			return c.PingContext(ctx)
		}
		blocked, err := c.blocked(ctx, keys)
		if err != nil {
			return err
		}
		names := make([]name, 0, len(claims)+len(keys))
		for _, claim := range claims {
			if n := s.name(claim); blocked[n] {
				c.beWary()
			} else {
				names = append(names, n)
			}
		}
		for _, key := range keys { // so that nobody's clean-up takes the key's own row for dead
			if own := (name{key: key}); !blocked[own] {
				names = append(names, own)
			}
		}
		// GREATEST, or a renewal that arrives late would shorten a lease.
		if err := c.update(ctx, names, fmt.Sprintf("expires=GREATEST(expires,%s)", after(s.cfg.TTL))); err != nil {
			return err
		}
		reading := newReading(len(keys))
		if err := c.read(ctx, reading, keys); err != nil {
			return err
		}
		for _, claim := range claims {
			found, held, ok := reading.find(s.name(claim))
			switch {
			case !ok || found.fence != claim.Fence || claim.Held && !held: // the last, if its key's own row was deleted by hand
				renewal.Lost = append(renewal.Lost, claim.ID)
			case blocked[found.name]:
				renewal.Missed = append(renewal.Missed, claim.ID)
			case found.revoked:
				renewal.Revoked = append(renewal.Revoked, claim.ID)
			}
			if held && !claim.Held { // its bell did not ring
				s.calls.Go(op{kind: opLook, Claim: claim})
			}
		}
		return nil
	})
	return renewal, err
}

func (s *session) Mark(ctx context.Context, key string, raiseTo time.Time) (mark, now time.Time, err error) {
	r, err := s.calls.Do(ctx, op{kind: opMark, Claim: locker.Claim{Key: key}, raiseTo: raiseTo})
	return r.mark, r.now, err
}

func (s *session) Close() error {
	s.stop()
	s.calls.Close()
	s.clerk.stop()
	s.background.Wait()
	s.upkeep.hangUp()
	return nil
}
