package zklock

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/joblock/joblock/internal/batch"
	"github.com/joblock/joblock/internal/timing"
	"github.com/joblock/joblock/locker"
)

// A session is a [locker.Session]. It outlives ZooKeeper's own, by replacing a zkSession that has died.
type session struct {
	store  *Store
	addrs  []string
	layout layout
	cfg    locker.SessionConfig

	worker  *batchWorker
	calls   *batch.Batcher[op, locker.Answer]
	marks   *batch.Batcher[markOp, time.Time]
	records *batch.Batcher[locker.Record, locker.Record]

	stop       context.CancelFunc
	background sync.WaitGroup

	// mu is taken by the client's event loop, so no call is made under it.
	mu      sync.Mutex
	current *zkSession
	closed  bool
	created map[locker.ClaimID]createdNode // the zkSession's nodes
	watches map[string]watch               // the zkSession's watches, by path
	clock   struct{ server, local time.Time }
}

// A createdNode is what the heartbeat needs to know of a claim's node.
type createdNode struct {
	path    string
	fence   int64
	version int32 // if the node has another, it may have been revoked
}

func openSession(ctx context.Context, store *Store, addrs []string, root string, cfg locker.SessionConfig) (locker.Session, error) {
	s := &session{store: store, addrs: addrs, layout: newLayout(root, len(store.auth) > 0), cfg: cfg}
	s.worker = newBatchWorker(s)
	s.calls = batch.New(cfg.Timeout, s.worker.send)
	s.marks = batch.New(cfg.Timeout, s.sendMarks)
	s.records = batch.New(cfg.Timeout, s.sendRecords)
	life, stop := context.WithCancel(context.Background())
	s.stop = stop

	z, err := s.currentZKSession()
	if err == nil {
		err = s.layout.checkOwnership(ctx, z)
	}
	if err == nil && cfg.ReadOnly {
		err = except(s.layout.checkFormat(ctx, z), zk.ErrNoNode)
	} else if err == nil {
		err = s.prepare(ctx, z)
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	if !cfg.ReadOnly {
		s.background.Go(func() { timing.Repeat(life, s.sweep) })
	}
	return s, nil
}

// prepare makes the layout, and with one write tests the rights and reads the clock.
func (s *session) prepare(ctx context.Context, z *zkSession) error {
	if err := s.layout.ensure(ctx, z); err != nil {
		return err
	}
	for {
		sent := time.Now()
		stat, err := z.set(ctx, s.layout.locks, nil, -1)
		if err == nil {
			s.recordClock(stat, sent)
		}
		if !errors.Is(err, zk.ErrNoNode) {
			return err
		}
		if err := except(s.layout.create(ctx, z, s.layout.locks, nil), zk.ErrNodeExists); err != nil {
			return err
		}
	}
}

func (s *session) currentZKSession() (*zkSession, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, zk.ErrClosing
	}
	if s.current != nil && !s.current.dead() {
		return s.current, nil
	}
	z, err := newZKSession(s.store, s.addrs, s.cfg, s.onEvent)
	if err != nil {
		return nil, err
	}
	if s.current != nil {
		s.background.Go(s.current.close)
	}
	s.current, s.created, s.watches = z, map[locker.ClaimID]createdNode{}, map[string]watch{}
	return z, nil
}

// sync has the reads after it see all that was written before, through
// whichever server. It commits a check, for a leader that has been cut off and
// replaced still answers a sync.
func (s *session) sync(ctx context.Context, z *zkSession) error {
	_, _, err := z.multi(ctx, s.layout.locks, []any{&zk.CheckVersionRequest{Path: s.layout.locks, Version: -1}})
	return except(err, zk.ErrNoNode)
}

// ifCurrent runs fn under mu, unless z has been replaced.
func (s *session) ifCurrent(z *zkSession, fn func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current == z {
		fn()
	}
}

// recordClock learns the leader's time from a write. The leader stamps one soon
// after it is sent, and long before it answers. So each sample runs a little
// ahead, and of the last minute's the one that is least ahead is kept.
func (s *session) recordClock(stat *zk.Stat, sent time.Time) {
	stamped, expected := time.UnixMilli(stat.Mtime), s.serverTime(sent)
	s.mu.Lock()
	defer s.mu.Unlock()
	if stamped.Before(expected) || sent.Sub(s.clock.local) > time.Minute {
		s.clock.server, s.clock.local = stamped, sent
	}
}

func (s *session) serverTime(at time.Time) time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.clock.server.Add(at.Sub(s.clock.local))
}

func (s *session) Try(ctx context.Context, claim locker.Claim) (locker.Answer, error) {
	return s.calls.Do(ctx, op{kind: opTry, Claim: claim})
}

func (s *session) Release(ctx context.Context, claim locker.Claim) error {
	return s.calls.DoEventually(ctx, op{kind: opRelease, Claim: claim}) // a node lasts as long as the session
}

// Close ends the zkSession first, as that is what interrupts its calls.
func (s *session) Close() error {
	s.stop()
	ctx, cancel := context.WithTimeout(context.Background(), s.cfg.Timeout/4)
	defer cancel()
	_, _ = s.calls.Do(ctx, op{kind: opFinish}) // the sweep takes what this leaves

	s.mu.Lock()
	z := s.current
	s.closed = true
	s.mu.Unlock()
	if z != nil {
		z.close()
	}
	s.calls.Close()
	s.marks.Close()
	s.records.Close()
	s.worker.deferredTimer.Stop()
	s.background.Wait()
	return nil
}
