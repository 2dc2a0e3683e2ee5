package redislock

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/joblock/joblock/internal/batch"
	"github.com/joblock/joblock/locker"
)

const (
	// renewAtLeast bounds the time between renewals whatever the lease time,
	// so that a holder takes its lease up again well within the shortest pause.
	renewAtLeast = 2 * time.Second
	// subscribeWait is how long Open waits for the subscription, without which locks still work.
	subscribeWait = time.Second
	// deafPoll is how often a waiter asks while the session cannot subscribe.
	deafPoll = 100 * time.Millisecond
)

type session struct {
	store  *Store
	server *server
	field  string // the session's own
	cfg    locker.SessionConfig
	view   view

	calls    *batch.Batcher[op, result]
	sequence int64       // of batches; the batcher's alone
	unsure   atomic.Bool // a batch may still be on its way
	deaf     atomic.Bool // the subscription is refused
	moved    atomic.Bool // the subscription may be on a former primary

	stop       context.CancelFunc
	background sync.WaitGroup
}

func openSession(ctx context.Context, store *Store, server *server, cfg locker.SessionConfig) (locker.Session, error) {
	s := &session{store: store, server: server, field: "s:" + cfg.ID, cfg: cfg}
	// The epoch must exist before the subscription, or this session would take
	// itself for one that has outlived the hash.
	if _, err := s.run(ctx, 0, nil, false); err != nil {
		return nil, err
	}
	s.calls = batch.New(cfg.Timeout, s.send)
	life, stop := context.WithCancel(context.Background())
	s.stop = stop
	// Until the subscription stands, a newcomer could not tell a flush from first use.
	subscribing, settled := context.WithTimeout(ctx, subscribeWait)
	s.background.Go(func() { s.listen(life, settled) })
	s.background.Go(func() { s.sweep(life) })
	<-subscribing.Done()
	return s, nil
}

func (s *session) send(ctx context.Context, calls []*batch.Call[op, result]) error {
	ops, acked := make([]*op, len(calls)), false
	for i, c := range calls {
		ops[i], acked = &c.Req, acked || !c.Req.isRelease
	}
	s.sequence++
	r, err := s.run(ctx, s.sequence, ops, acked)
	if err != nil {
		s.unsure.Store(true)
		return err
	}
	for _, c := range calls {
		if c.Res = c.Req.result; c.Req.isRelease {
			c.Finish(nil)
		}
	}
	return r.unacked
}

func (s *session) Try(ctx context.Context, claim locker.Claim) (locker.Answer, error) {
	in, verb := quickTry, "try"
	if claim.Queue {
		in, verb = quickQueue, "queue"
	}
	if claim.Limit > 1 {
		in = general
	}
	r, err := s.calls.Do(ctx, s.claimOp(claim, in, verb, strconv.Itoa(claim.Limit)))
	if err != nil {
		return locker.Answer{}, err
	}
	switch r.code {
	case codeHeld:
		return locker.Answer{Standing: locker.Held, Term: r.term, Fence: r.number}, nil
	case codeBusy:
		return locker.Answer{Standing: locker.Busy}, nil
	case codePaused:
		return locker.Answer{Standing: locker.Paused, RetryAfter: r.pause}, nil
	}
	retry := time.Duration(r.code) * time.Millisecond
	if s.deaf.Load() {
		retry = min(retry, deafPoll)
	}
	return locker.Answer{Standing: locker.Waiting, Term: r.term, Fence: r.number, RetryAfter: retry}, nil
}

func (s *session) Release(ctx context.Context, claim locker.Claim) error {
	o := s.claimOp(claim, quickRelease, "release", "")
	o.isRelease = true
	_, err := s.calls.Do(ctx, o)
	return err
}

// Renew goes to the server even with no claims, to keep watch on the epoch and
// the replicas.
func (s *session) Renew(ctx context.Context, claims []locker.Claim) (locker.Renewal, error) {
	ops := make([]*op, len(claims))
	for i, c := range claims {
		verb := "wait"
		if c.Held {
			verb = "hold"
		}
		ops[i] = new(s.claimOp(c, general, verb, fmt.Sprint(c.Fence, c.Limit)))
	}
	term := locker.Term{Until: time.Now().Add(s.cfg.TTL), TTL: s.cfg.TTL}
	r, err := s.run(ctx, 0, ops, len(claims) > 0)
	if err == nil {
		err = r.unacked
	}
	if err != nil {
		return locker.Renewal{}, err
	}
	renewal := locker.Renewal{Term: term, Next: min(s.cfg.TTL/5, renewAtLeast)}
	for i, c := range claims {
		code := ops[i].result.code
		switch code {
		case codeLost:
			renewal.Lost = append(renewal.Lost, c.ID)
		case codeRevoked:
			renewal.Revoked = append(renewal.Revoked, c.ID)
		}
		if !c.Held && (code == codeHeld || code == codeRevoked) { // in case the message was lost
			s.cfg.Admit(c.ID, c.Fence)
		}
	}
	return renewal, nil
}

func (s *session) Mark(ctx context.Context, key string, raiseTo time.Time) (mark, now time.Time, err error) {
	r, err := s.calls.Do(ctx, op{field: "m:" + key, order: fmt.Sprint(" mark ", max(raiseTo.UnixMicro(), 0)), section: general})
	if err != nil {
		return mark, now, err
	}
	if r.code > 0 {
		mark = time.UnixMicro(r.code)
	}
	return mark, time.UnixMicro(r.number), nil
}

func (s *session) Revoke(ctx context.Context, key string) error {
	_, err := s.calls.Do(ctx, op{field: "k:" + key, order: " revoke", section: general})
	return err
}

// Close deletes the session's field, unless it is still needed to turn away a
// late batch. The sweep takes those that are left.
func (s *session) Close() error {
	s.stop()
	s.calls.Close()
	s.background.Wait()
	if s.unsure.Load() {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), s.cfg.Timeout)
	defer cancel()
	err := s.server.on(ctx, func(client *redis.Client) error {
		return client.HDel(ctx, s.server.hash, s.field).Err()
	})
	if err != nil {
		s.cfg.Logger.Debug("joblock: the session's field is left to the sweep", "error", err)
	}
	return nil
}
