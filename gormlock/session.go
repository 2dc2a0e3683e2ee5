package gormlock

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/joblock/joblock/internal/batch"
	"github.com/joblock/joblock/internal/timing"
	"github.com/joblock/joblock/locker"
)

// A session has two connections. The worker's takes and releases claims, and the
// maintenance one does the rest, so that no queue of calls can delay a renewal.
type session struct {
	cfg         locker.SessionConfig
	pools       *pools
	maintenance *pinnedConn
	worker      *batchWorker
	calls       *batch.Batcher[op, result]
	records     *batch.Batcher[locker.Record, locker.Record]
	farBack     rowsAhead // of waiters that are far back in line: the row that their renewals watch
	justAhead   rowsAhead // of claims that may enter before the row of the last holder is deleted

	open       context.Context // ends at Close
	stop       context.CancelFunc
	background sync.WaitGroup
}

func newSession(cfg locker.SessionConfig, p *pools, t tables) *session {
	shared := &epochs{ttl: cfg.TTL, logger: cfg.Logger}
	s := &session{cfg: cfg, pools: p, maintenance: newPinnedConn(p.pinned, t, shared)}
	s.farBack.rows, s.justAhead.rows = map[locker.ClaimID]rowID{}, map[locker.ClaimID]rowID{}
	s.open, s.stop = context.WithCancel(context.Background())
	s.worker = newBatchWorker(s, newPinnedConn(p.pinned, t, shared))
	s.calls = batch.New(cfg.Timeout, s.worker.send)
	s.records = batch.New(cfg.Timeout, s.sendRecords)
	return s
}

// start checks the server and the tables, and starts the sweep.
func (s *session) start(ctx context.Context, migrate bool) error {
	err := s.maintenance.do(ctx, func(c conn) error {
		err := c.prepareSchema(ctx, migrate)
		if err == nil && migrate {
			_ = c.create(ctx, createFences, fencesTable) // only Guard needs it, and says so
			_ = c.create(ctx, createJobs, c.jobs)        // and only scheduled jobs this one
		}
		return err
	})
	if err == nil {
		err = s.worker.conn.do(ctx, func(c conn) error { return c.checkFencing(ctx) })
	}
	if err == nil {
		err = cmp.Or(s.maintenance.useDatabase(ctx), s.worker.conn.useDatabase(ctx))
	}
	if err != nil {
		return err
	}
	// A Locker that cannot write yet may still list. Its first write checks again.
	_ = s.worker.conn.do(ctx, func(c conn) error { return c.checkEpoch(ctx) })
	s.background.Go(func() { timing.Repeat(s.open, s.sweep) })
	return nil
}

func (s *session) rowOf(c locker.Claim) rowID { return rowID{key: c.Key, claim: s.cfg.ClaimName(c.ID)} }

func (s *session) Try(ctx context.Context, claim locker.Claim) (locker.Answer, error) {
	r, err := s.calls.Do(ctx, op{kind: opTry, Claim: claim})
	return r.answer, err
}

func (s *session) Release(ctx context.Context, claim locker.Claim) error {
	release := op{kind: opRelease, Claim: claim}
	if sent, err := s.calls.SendIfIdle(ctx, release); sent {
		return err
	}
	return s.calls.DoEventually(ctx, release) // the worker must forget the claim
}

func (s *session) refreshSoon(key string) {
	s.calls.Go(op{kind: opRefresh, Claim: locker.Claim{Key: key}})
}

func (s *session) Mark(ctx context.Context, key string, raiseTo time.Time) (mark, now time.Time, err error) {
	r, err := s.calls.Do(ctx, op{kind: opMark, Claim: locker.Claim{Key: key}, raiseTo: raiseTo})
	return r.mark, r.now, err
}

func (s *session) Close() error {
	s.stop()
	s.calls.Close()
	s.records.Close()
	s.worker.stop()
	s.background.Wait()
	s.maintenance.close()
	s.pools.close()
	return nil
}
