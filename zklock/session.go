package zklock

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/joblock/joblock/internal/batch"
	"github.com/joblock/joblock/locker"
)

// A session outlives ZooKeeper's own: it replaces a link that has died.
type session struct {
	store  *Store
	addrs  []string
	layout layout
	cfg    locker.SessionConfig

	clerk *clerk
	calls *batch.Batcher[op, locker.Answer]
	marks *batch.Batcher[markOp, time.Time]

	stop       context.CancelFunc
	background sync.WaitGroup

	// mu is taken by the client's event loop, so no call is made under it.
	mu      sync.Mutex
	link    *link
	closed  bool
	made    map[locker.ClaimID]made // the link's nodes
	watches map[string]watch        // the link's watches, by path
	clock   struct{ server, local time.Time }
}

// made is what the heartbeat needs to know of a claim's node.
type made struct {
	path    string
	fence   int64
	version int32 // any other may mean that it is revoked
}

func openSession(ctx context.Context, store *Store, addrs []string, root string, cfg locker.SessionConfig) (locker.Session, error) {
	s := &session{store: store, addrs: addrs, layout: newLayout(root, len(store.auth) > 0), cfg: cfg}
	s.clerk = newClerk(s)
	s.calls = batch.New(cfg.Timeout, s.clerk.send)
	s.marks = batch.New(cfg.Timeout, s.sendMarks)
	life, stop := context.WithCancel(context.Background())
	s.stop = stop

	l, err := s.currentLink()
	if err == nil {
		err = s.prepare(ctx, l)
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	s.background.Go(func() { s.sweep(life) })
	return s, nil
}

// prepare makes the layout, and with one write tests the rights and reads the clock.
func (s *session) prepare(ctx context.Context, l *link) error {
	if err := s.layout.ensure(ctx, l); err != nil {
		return err
	}
	for {
		stat, err := l.set(ctx, s.layout.locks, nil, -1)
		if err == nil {
			s.noteClock(stat)
		}
		if !errors.Is(err, zk.ErrNoNode) {
			return err
		}
		if err := except(s.layout.create(ctx, l, s.layout.locks, nil), zk.ErrNodeExists); err != nil {
			return err
		}
	}
}

func (s *session) currentLink() (*link, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, zk.ErrClosing
	}
	if s.link != nil && !s.link.dead() {
		return s.link, nil
	}
	l, err := newLink(s.store, s.addrs, s.cfg, s.onEvent)
	if err != nil {
		return nil, err
	}
	if s.link != nil {
		s.background.Go(s.link.close)
	}
	s.link, s.made, s.watches = l, map[locker.ClaimID]made{}, map[string]watch{}
	return l, nil
}

// catchUp has the reads after it see all that was written before, through
// whichever server. It commits a check, for a leader that has been cut off and
// replaced still answers a sync.
func (s *session) catchUp(ctx context.Context, l *link) error {
	_, _, err := l.multi(ctx, s.layout.locks, []any{&zk.CheckVersionRequest{Path: s.layout.locks, Version: -1}})
	return except(err, zk.ErrNoNode)
}

// ifCurrent runs fn under mu, unless l has been replaced.
func (s *session) ifCurrent(l *link, fn func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.link == l {
		fn()
	}
}

// noteClock takes the leader's time from a write that has just returned.
func (s *session) noteClock(stat *zk.Stat) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.clock.server, s.clock.local = time.UnixMilli(stat.Mtime), time.Now()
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
	release := op{kind: opRelease, Claim: claim}
	_, err := s.calls.Do(ctx, release)
	if ctx.Err() != nil { // the clerk must hear of it: a node lasts as long as the session
		s.calls.Go(release)
	}
	return err
}

// Close ends the link first, as that is what interrupts its calls.
func (s *session) Close() error {
	s.stop()
	ctx, cancel := context.WithTimeout(context.Background(), s.cfg.Timeout/4)
	defer cancel()
	_, _ = s.calls.Do(ctx, op{kind: opFinish}) // the sweep takes what this leaves

	s.mu.Lock()
	l := s.link
	s.closed = true
	s.mu.Unlock()
	if l != nil {
		l.close()
	}
	s.calls.Close()
	s.marks.Close()
	s.clerk.alarm.Stop()
	s.background.Wait()
	return nil
}
