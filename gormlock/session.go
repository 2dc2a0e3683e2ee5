package gormlock

import (
	"context"
	"slices"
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
	maintenance *pinnedConn
	worker      *batchWorker
	calls       *batch.Batcher[op, result]

	open       context.Context // ends at Close
	stop       context.CancelFunc
	background sync.WaitGroup
}

func startSession(cfg locker.SessionConfig, maintenance, workerConn *pinnedConn) *session {
	s := &session{cfg: cfg, maintenance: maintenance}
	s.open, s.stop = context.WithCancel(context.Background())
	s.worker = newBatchWorker(s, workerConn)
	s.calls = batch.New(cfg.Timeout, s.worker.send)
	s.background.Go(func() { timing.Repeat(s.open, s.sweep) })
	return s
}

func (s *session) rowOf(c locker.Claim) rowID { return rowID{key: c.Key, claim: s.cfg.ClaimName(c.ID)} }

func (s *session) Try(ctx context.Context, claim locker.Claim) (locker.Answer, error) {
	r, err := s.calls.Do(ctx, op{kind: opTry, Claim: claim})
	return r.answer, err
}

func (s *session) Release(ctx context.Context, claim locker.Claim) error {
	return s.calls.DoEventually(ctx, op{kind: opRelease, Claim: claim}) // the worker must forget the claim
}

func (s *session) Renew(ctx context.Context, claims []locker.Claim) (renewal locker.Renewal, err error) {
	s.calls.Go(op{kind: opPing})
	err = s.maintenance.do(ctx, func(c conn) (err error) {
		renewal = locker.Renewal{Term: locker.Term{Until: time.Now().Add(s.cfg.TTL), TTL: s.cfg.TTL}}
		if len(claims) == 0 {
			return c.PingContext(ctx)
		}
		return s.renew(ctx, c, claims, &renewal)
	})
	return renewal, err
}

func (s *session) renew(ctx context.Context, c conn, claims []locker.Claim, renewal *locker.Renewal) error {
	keys := make([]string, len(claims))
	rows := make([]rowID, len(claims), 2*len(claims))
	for i, claim := range claims {
		keys[i], rows[i] = claim.Key, s.rowOf(claim)
	}
	slices.Sort(keys)
	keys = slices.Compact(keys)
	stuck, err := c.stuckRows(ctx, keys)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(rows, func(id rowID) bool { return stuck[id] }) {
		c.locked.startChecking()
	}
	for _, key := range keys { // a key's own row must outlast its claims
		rows = append(rows, rowID{key: key})
	}
	rows = slices.DeleteFunc(rows, func(id rowID) bool { return stuck[id] })
	// Without GREATEST, a renewal that arrives late would shorten a lease.
	if err := c.update(ctx, rows, "expires=GREATEST(expires,"+after(s.cfg.TTL)+")"); err != nil {
		return err
	}

	lines := newSnapshot(len(keys))
	if err := c.read(ctx, lines, keys); err != nil {
		return err
	}
	for _, claim := range claims {
		found, inLine := lines.find(s.rowOf(claim))
		overtaken := claim.Held && !found.held // as happens if the key's own row is deleted by hand
		switch {
		case !inLine || found.fence != claim.Fence || overtaken:
			renewal.Lost = append(renewal.Lost, claim.ID)
		case stuck[found.rowID]:
			renewal.Missed = append(renewal.Missed, claim.ID)
		case found.revoked:
			renewal.Revoked = append(renewal.Revoked, claim.ID)
		}
		if found.held && !claim.Held { // its wake-up has been missed
			s.refreshSoon(claim.Key)
		}
	}
	return nil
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
	s.worker.stop()
	s.background.Wait()
	s.maintenance.close()
	return nil
}
