package gormlock

import (
	"cmp"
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
	pools       *pools
	maintenance *pinnedConn
	worker      *batchWorker
	calls       *batch.Batcher[op, result]

	open       context.Context // ends at Close
	stop       context.CancelFunc
	background sync.WaitGroup
}

func newSession(cfg locker.SessionConfig, p *pools, t tables) *session {
	shared := &epochs{ttl: cfg.TTL, logger: cfg.Logger}
	s := &session{cfg: cfg, pools: p, maintenance: newPinnedConn(p.pinned, t, shared)}
	s.open, s.stop = context.WithCancel(context.Background())
	s.worker = newBatchWorker(s, newPinnedConn(p.pinned, t, shared))
	s.calls = batch.New(cfg.Timeout, s.worker.send)
	return s
}

// start checks the server and the tables, and starts the sweep.
func (s *session) start(ctx context.Context, migrate bool) error {
	err := s.maintenance.do(ctx, func(c conn) error {
		err := c.prepareSchema(ctx, migrate)
		if err == nil && migrate {
			_ = c.create(ctx, createFences, fencesTable) // only Guard needs it, and says so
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
	if err := c.checkEpoch(ctx); err != nil {
		return err
	}
	var keys []string
	var rows []rowID
	claims = slices.DeleteFunc(slices.Clone(claims), func(claim locker.Claim) bool {
		isVoid := !claim.Held && claim.Fence < c.epoch.firstFence
		if isVoid {
			renewal.Lost = append(renewal.Lost, claim.ID)
		}
		return isVoid
	})
	for _, claim := range claims {
		keys, rows = append(keys, claim.Key), append(rows, s.rowOf(claim))
	}
	slices.Sort(keys)
	keys = slices.Compact(keys)
	if c.epoch.pause > 0 {
		if err := s.restore(ctx, c, claims, keys); err != nil {
			return err
		}
	}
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
		// This happens if the key's own row is deleted by hand. A holder from before a
		// failover is not overtaken by the rows ahead of it, whose deletion was lost.
		overtaken := claim.Held && !found.held && claim.Fence >= c.epoch.firstFence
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
	s.pools.close()
	return nil
}
