package zklock

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/joblock/joblock/locker"
)

// A link is one ZooKeeper session, through all its reconnections. Left to
// itself, a zk.Conn whose session has expired silently begins another; a link
// dies instead, so what was made through it is known to be gone.
type link struct {
	conn    *zk.Conn
	store   *Store
	addrs   []string
	timeout time.Duration
	closed  chan struct{}
	stopped chan struct{}

	authMu sync.Mutex
	authed bool

	mu       sync.Mutex
	next     int
	socket   net.Conn
	up       bool
	changed  chan struct{} // closed and replaced when up or failures changes
	failures int           // attempts to connect since it was last up
	lastErr  error
	expired  bool
	calls    int       // in flight
	progress time.Time // when one last returned, or the first was made
	flush    bool      // have the client fail the calls that wait for a connection
	lease
}

func newLink(store *Store, addrs []string, cfg locker.SessionConfig, onEvent func(*link, zk.Event)) (*link, error) {
	l := &link{
		store: store, addrs: addrs, timeout: cfg.Timeout, next: rand.N(len(addrs)),
		closed: make(chan struct{}), stopped: make(chan struct{}), changed: make(chan struct{}),
	}
	// The client shuffles and resolves its list, but the link is its own
	// HostProvider, so that names are resolved anew at each dial.
	conn, events, err := zk.Connect(addrs, cfg.TTL,
		zk.WithHostProvider(l), zk.WithDialer(l.dial),
		zk.WithLogInfo(false), zk.WithLogger(slog.NewLogLogger(cfg.Logger.Handler(), slog.LevelDebug)),
		zk.WithEventCallback(func(e zk.Event) {
			l.noteState(e)
			onEvent(l, e)
		}))
	if err != nil {
		return nil, err
	}
	l.conn = conn
	go l.watchdog(events)
	return l, nil
}

func (l *link) noteState(e zk.Event) {
	if e.Type != zk.EventSession {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case e.State == zk.StateHasSession:
		l.up, l.failures = true, 0
	case e.State == zk.StateExpired:
		l.expired = true
	case e.State == zk.StateDisconnected && l.up:
		l.up = false
	case e.State == zk.StateDisconnected:
		l.failures, l.lastErr = l.failures+1, fmt.Errorf("%s gave no session: it has no quorum, has too many connections, or does not speak this protocol", e.Server)
	default:
		return
	}
	l.announce()
}

// announce needs mu.
func (l *link) announce() {
	close(l.changed)
	l.changed = make(chan struct{})
}

// dead reports whether the session is over. One that has long been out of
// reach is given up too: a server that has lost its data would turn it away
// for ever without saying that it has expired.
func (l *link) dead() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.expired || l.up && l.lapsed || !l.up && l.lapse(time.Now()) && time.Since(l.from) > 2*l.granted
}

// watchdog ends calls that get no answer, which the client would let hang for
// many times the session's timeout. It runs until the client has stopped.
func (l *link) watchdog(events <-chan zk.Event) {
	defer close(l.stopped)
	ticker := time.NewTicker(l.timeout / 8)
	defer ticker.Stop()
	for {
		select {
		case _, open := <-events:
			if !open {
				return
			}
		case <-ticker.C:
			l.mu.Lock()
			if l.calls > 0 && time.Since(l.progress) > l.timeout {
				l.progress, l.flush = time.Now(), !l.up
				l.hangUp()
			}
			l.mu.Unlock()
		}
	}
}

// hangUp needs mu.
func (l *link) hangUp() {
	if l.socket != nil {
		_ = l.socket.Close() // it may be closed already
	}
}

// close ends the session if the server can be reached, which deletes its nodes.
func (l *link) close() {
	close(l.closed)
	l.conn.Close()
	l.mu.Lock()
	l.hangUp()
	l.mu.Unlock()
	<-l.stopped
}

// do makes one call about the named node, once the link is up. It fails at
// once if every server has just been tried in vain.
func (l *link) do(ctx context.Context, name string, call func() error) error {
	err := l.enter(ctx)
	if err != nil {
		return err
	}
	if err = l.authenticate(); err == nil {
		err = call()
	}
	l.mu.Lock()
	l.calls, l.progress = l.calls-1, time.Now()
	l.mu.Unlock()

	switch {
	case err == nil:
		return nil
	case errors.Is(err, zk.ErrNoAuth), errors.Is(err, zk.ErrAuthFailed), errors.Is(err, zk.ErrInvalidACL):
		return fmt.Errorf("%w: %q: %w; check the user, the password and the node's ACL", locker.ErrRefused, name, err)
	case errors.Is(err, zk.ErrInvalidPath):
		return fmt.Errorf("%w: %q: %w", locker.ErrRefused, name, err)
	}
	return err
}

func (l *link) enter(ctx context.Context) error {
	for ctx.Err() == nil {
		l.mu.Lock()
		up, changed := l.up, l.changed
		var err error
		switch {
		case l.expired:
			err = zk.ErrSessionExpired
		case up:
			if l.calls++; l.calls == 1 {
				l.progress = time.Now()
			}
		case l.failures >= len(l.addrs):
			err = l.lastErr
		}
		l.mu.Unlock()
		if up || err != nil {
			return err
		}
		select {
		case <-changed:
		case <-l.closed:
			return zk.ErrClosing
		case <-ctx.Done():
		}
	}
	return fmt.Errorf("no answer from ZooKeeper: %w", ctx.Err())
}

// authenticate is needed once: the client repeats it when it reconnects.
func (l *link) authenticate() error {
	l.authMu.Lock()
	defer l.authMu.Unlock()
	if l.authed {
		return nil
	}
	for _, c := range l.store.auth {
		if err := l.conn.AddAuth(c.scheme, c.auth); err != nil {
			return err
		}
	}
	l.authed = true
	return nil
}
