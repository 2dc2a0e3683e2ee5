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

// A zkSession is one ZooKeeper session, through all its reconnections. Left to
// itself, a zk.Conn whose session has expired silently begins another; a zkSession
// dies instead, so what was made through it is known to be gone.
type zkSession struct {
	conn    *zk.Conn
	store   *Store
	addrs   []string
	timeout time.Duration
	closed  chan struct{}
	stopped chan struct{}

	authMu sync.Mutex
	authed bool

	mu           sync.Mutex
	id           uint64 // 0 until the first handshake
	next         int    // index into addrs
	socket       net.Conn
	connected    bool
	changed      chan struct{} // closed and replaced when connected or failures changes
	failures     int           // attempts to connect since it was last connected
	lastErr      error
	expired      bool
	calls        int       // in flight
	lastProgress time.Time // when one last returned, or the first was made
	failUnsent   bool      // have the client fail the calls that wait for a connection
	sessionTerm
}

func newZKSession(store *Store, addrs []string, cfg locker.SessionConfig, onEvent func(*zkSession, zk.Event)) (*zkSession, error) {
	z := &zkSession{
		store: store, addrs: addrs, timeout: cfg.Timeout, next: rand.N(len(addrs)),
		closed: make(chan struct{}), stopped: make(chan struct{}), changed: make(chan struct{}),
	}
	// The client shuffles and resolves its list, but the zkSession is its own
	// HostProvider, so that names are resolved anew at each dial.
	conn, events, err := zk.Connect(addrs, cfg.TTL,
		zk.WithHostProvider(z), zk.WithDialer(z.dial),
		zk.WithLogInfo(false), zk.WithLogger(slog.NewLogLogger(cfg.Logger.Handler(), slog.LevelDebug)),
		zk.WithEventCallback(func(e zk.Event) {
			z.recordState(e)
			onEvent(z, e)
		}))
	if err != nil {
		return nil, err
	}
	z.conn = conn
	go z.watchdog(events)
	return z, nil
}

func (z *zkSession) recordState(e zk.Event) {
	if e.Type != zk.EventSession {
		return
	}
	z.mu.Lock()
	defer z.mu.Unlock()
	switch {
	case e.State == zk.StateHasSession:
		z.connected, z.failures = true, 0
	case e.State == zk.StateExpired:
		z.expired = true
	case e.State == zk.StateDisconnected && z.connected:
		z.connected = false
	case e.State == zk.StateDisconnected:
		z.failures, z.lastErr = z.failures+1, fmt.Errorf("%s gave no session: it has no quorum, has too many connections, or does not speak this protocol", e.Server)
	default:
		return
	}
	z.notifyLocked()
}

func (z *zkSession) notifyLocked() {
	close(z.changed)
	z.changed = make(chan struct{})
}

// dead reports whether the session is over. One that has long been out of
// reach is given up too: a server that has lost its data would turn it away
// for ever without saying that it has expired.
func (z *zkSession) dead() bool {
	z.mu.Lock()
	defer z.mu.Unlock()
	if z.connected {
		return z.expired || z.lapsed
	}
	return z.expired || z.checkLapsed(time.Now()) && time.Since(z.from) > 2*z.granted
}

// watchdog ends calls that get no answer, which the client would let hang for
// many times the session's timeout. It runs until the client has stopped.
func (z *zkSession) watchdog(events <-chan zk.Event) {
	defer close(z.stopped)
	ticker := time.NewTicker(z.timeout / 8)
	defer ticker.Stop()
	for {
		select {
		case _, open := <-events:
			if !open {
				return
			}
		case <-ticker.C:
			z.mu.Lock()
			if z.calls > 0 && time.Since(z.lastProgress) > z.timeout {
				z.lastProgress, z.failUnsent = time.Now(), !z.connected
				z.closeSocketLocked()
			}
			z.mu.Unlock()
		}
	}
}

func (z *zkSession) closeSocketLocked() {
	if z.socket != nil {
		_ = z.socket.Close() // it may be closed already
	}
}

// close ends the session if the server can be reached, which deletes its nodes.
func (z *zkSession) close() {
	close(z.closed)
	z.conn.Close()
	z.mu.Lock()
	z.closeSocketLocked()
	z.mu.Unlock()
	<-z.stopped
}

// do makes one call about the named node, once the zkSession is connected. It fails at
// once if every server has just been tried in vain.
func (z *zkSession) do(ctx context.Context, name string, call func() error) error {
	err := z.awaitConnection(ctx)
	if err != nil {
		return err
	}
	err = z.authenticate()
	if err == nil {
		err = call()
	}
	z.mu.Lock()
	z.calls, z.lastProgress = z.calls-1, time.Now()
	z.mu.Unlock()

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

func (z *zkSession) awaitConnection(ctx context.Context) error {
	for ctx.Err() == nil {
		z.mu.Lock()
		connected, changed := z.connected, z.changed
		var err error
		switch {
		case z.expired:
			err = zk.ErrSessionExpired
		case connected:
			z.calls++
			if z.calls == 1 {
				z.lastProgress = time.Now()
			}
		case z.failures >= len(z.addrs):
			err = z.lastErr
		}
		z.mu.Unlock()
		if connected || err != nil {
			return err
		}
		select {
		case <-changed:
		case <-z.closed:
			return zk.ErrClosing
		case <-ctx.Done():
		}
	}
	return fmt.Errorf("no answer from ZooKeeper: %w", ctx.Err())
}

// authenticate is needed once: the client repeats it when it reconnects.
func (z *zkSession) authenticate() error {
	z.authMu.Lock()
	defer z.authMu.Unlock()
	if z.authed {
		return nil
	}
	for _, c := range z.store.auth {
		if err := z.conn.AddAuth(c.scheme, c.auth); err != nil {
			return err
		}
	}
	z.authed = true
	return nil
}
