package redislock

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/joblock/joblock/internal/batch"
	"github.com/joblock/joblock/internal/timing"
	"github.com/joblock/joblock/locker"
)

const (
	// subscribeWait is how long Open waits for the subscription, without which locks still work.
	subscribeWait = time.Second
	// pollInterval is how often a waiter asks while the session cannot subscribe.
	pollInterval = 100 * time.Millisecond
)

type session struct {
	store  *Store
	server *server
	field  string // the session's own
	cfg    locker.SessionConfig
	view   view

	// For a server that is anonymous.
	ownScript      script
	infoWorks      bool        // outside scripts; it is set before any goroutine starts
	cachesNoScript atomic.Bool // it has not had the script since that was last sent

	calls           *batch.Batcher[op, result]
	records         *batch.Batcher[locker.Record, locker.Record]
	sequence        int64       // numbers the batches; only send uses it
	unanswered      atomic.Bool // a batch may still be on its way
	cannotSubscribe atomic.Bool // the subscription is refused
	mustReconnect   atomic.Bool // the pool may keep connections to a former primary
	mustResubscribe atomic.Bool // the subscription may be on a former primary

	open       context.Context // ends at Close
	stop       context.CancelFunc
	background sync.WaitGroup
}

func openSession(ctx context.Context, store *Store, server *server, cfg locker.SessionConfig) (locker.Session, error) {
	s := &session{store: store, server: server, field: "s:" + cfg.ID, cfg: cfg, ownScript: scriptOf(server.channel)}
	s.open, s.stop = context.WithCancel(context.Background())
	s.calls = batch.New(cfg.Timeout, s.send)
	s.records = batch.New(cfg.Timeout, s.sendRecords)
	prepare := s.join
	if cfg.ReadOnly {
		prepare = s.checkFormat
	}
	if err := prepare(ctx); err != nil {
		s.stopGoroutines()
		return nil, err
	}
	return s, nil
}

// join enters the session in the hash, and starts its goroutines.
func (s *session) join(ctx context.Context) error {
	// The epoch must exist before the subscription, or this session would take
	// itself for one that has outlived the hash.
	err := s.server.withPrimary(ctx, func(client *redis.Client) error {
		first, err := s.eval(ctx, client, request{})
		if err == nil && first.anonymous {
			err = s.checkAnonymous(ctx, client)
		}
		if err != nil {
			return err
		}
		if doubt := s.updateView(first, 0, false); doubt != nil {
			doubt.awaitVerdict(ctx, helloWait)
		}
		return nil
	})
	if err != nil {
		return err
	}
	// Until the subscription stands, a newcomer could not tell a flush from first use.
	subscribing, attempted := context.WithTimeout(ctx, subscribeWait)
	s.background.Go(func() { s.listen(s.open, attempted) })
	s.background.Go(func() { timing.Repeat(s.open, s.sweeper(sweepScript, s.server.hash)) })
	s.background.Go(func() { timing.Repeat(s.open, s.sweeper(sweepRecordsScript, s.server.recordsHash(), s.server.hash)) })
	<-subscribing.Done()
	return nil
}

func (s *session) checkFormat(ctx context.Context) error {
	return s.server.withPrimary(ctx, func(client *redis.Client) error {
		format, err := client.HGet(ctx, s.server.hash, "format").Result()
		if errors.Is(err, redis.Nil) {
			return nil
		}
		if err == nil && format != "1" {
			return fmt.Errorf("%w: the locks are stored in format %q, and this release reads format 1", locker.ErrRefused, format)
		}
		return err
	})
}

func (s *session) stopGoroutines() {
	s.stop()
	s.calls.Close()
	s.records.Close()
	s.background.Wait()
}

func (s *session) send(ctx context.Context, calls []*batch.Call[op, result]) error {
	ops := make([]op, len(calls))
	needsAck := false
	for i, c := range calls {
		ops[i] = c.Req
		needsAck = needsAck || c.Req.verb != "release" // a release need not survive a failover
	}
	for _, c := range calls {
		if c.Req.hasLabel {
			ops = append(ops, op{verb: "unlabel", field: "l:" + c.Req.claim})
		}
	}
	s.sequence++
	r, err := s.run(ctx, s.sequence, ops, needsAck)
	if err != nil {
		s.unanswered.Store(true)
		return err
	}
	for i, c := range calls {
		c.Res = r.results[i]
		if c.Req.verb == "release" {
			c.Finish(nil)
		}
	}
	return r.unacked
}

func (s *session) claimOp(verb string, c locker.Claim) op {
	return op{verb: verb, field: "k:" + c.Key, claim: s.cfg.ClaimName(c.ID), limit: c.Limit, hasLabel: c.Label != ""}
}

func (s *session) Try(ctx context.Context, claim locker.Claim) (locker.Answer, error) {
	verb := "try"
	if claim.Queue {
		verb = "join"
	}
	r, err := s.calls.Do(ctx, s.claimOp(verb, claim))
	switch {
	case err != nil:
		return locker.Answer{}, err
	case r.status == statusHeld:
		return locker.Answer{Standing: locker.Held, Term: r.batch.term, Fence: r.fenceOrMark}, nil
	case r.status == statusBusy:
		return locker.Answer{Standing: locker.Busy}, nil
	case r.status == statusPaused:
		return locker.Answer{Standing: locker.Paused, RetryAfter: r.batch.pause}, nil
	case s.cannotSubscribe.Load():
		r.retryAfter = min(r.retryAfter, pollInterval)
	}
	return locker.Answer{Standing: locker.Waiting, Term: r.batch.term, Fence: r.fenceOrMark, RetryAfter: r.retryAfter}, nil
}

func (s *session) Release(ctx context.Context, claim locker.Claim) error {
	release := s.claimOp("release", claim)
	sent, err := s.calls.SendIfIdle(ctx, release)
	if !sent {
		_, err = s.calls.Do(ctx, release)
	}
	return err
}

// Renew goes to the server even with no claims, to keep watch on the epoch and
// the replicas.
func (s *session) Renew(ctx context.Context, claims []locker.Claim) (locker.Renewal, error) {
	ops := make([]op, len(claims))
	for i, c := range claims {
		ops[i] = s.claimOp("renewWaiter", c)
		ops[i].fenceOrMark = c.Fence
		if c.Held {
			ops[i].verb = "renewHolder"
		}
		if c.Label != "" {
			ops = append(ops, op{verb: "label", field: "l:" + ops[i].claim, claim: c.Label})
		}
	}
	r, err := s.run(ctx, 0, ops, len(claims) > 0)
	if err == nil {
		err = r.unacked
	}
	if err != nil {
		return locker.Renewal{}, err
	}
	renewal := locker.Renewal{Term: r.term}
	if r.silent { // the term reaches only as far as the latest confirmation allows
		renewal.Next = min(confirmEvery/2, locker.RenewalInterval(s.cfg.TTL))
	}
	for i, c := range claims {
		status := r.results[i].status
		switch status {
		case statusLost:
			renewal.Lost = append(renewal.Lost, c.ID)
		case statusRevoked:
			renewal.Revoked = append(renewal.Revoked, c.ID)
		}
		if !c.Held && (status == statusHeld || status == statusRevoked) { // in case the message was lost
			s.cfg.Admit(c.ID, c.Fence)
		}
	}
	return renewal, nil
}

func (s *session) Mark(ctx context.Context, key string, raiseTo time.Time) (mark, now time.Time, err error) {
	r, err := s.calls.Do(ctx, op{verb: "mark", field: "m:" + key, fenceOrMark: max(raiseTo.UnixMicro(), 0)})
	if err != nil {
		return mark, now, err
	}
	if r.fenceOrMark > 0 {
		mark = time.UnixMicro(r.fenceOrMark)
	}
	return mark, r.batch.now, nil
}

func (s *session) Revoke(ctx context.Context, key string) error {
	_, err := s.calls.Do(ctx, op{verb: "revoke", field: "k:" + key})
	return err
}

// Close deletes the session's field, unless it is still needed to turn away a
// late batch. The sweep takes those that are left.
func (s *session) Close() error {
	s.stopGoroutines()
	if s.cfg.ReadOnly || s.unanswered.Load() {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), s.cfg.Timeout)
	defer cancel()
	err := s.server.withPrimary(ctx, func(client *redis.Client) error {
		return client.HDel(ctx, s.server.hash, s.field).Err()
	})
	if err != nil {
		s.cfg.Logger.Debug("joblock: the session's field is left to the sweep", "error", err)
	}
	return nil
}
