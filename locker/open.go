package locker

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/joblock/joblock/internal/timing"
)

const (
	// openTimeout bounds an attempt against a server that accepts and never answers.
	openTimeout = 5 * time.Second
	reopenAfter = 500 * time.Millisecond
)

var errOpenTimeout = fmt.Errorf("gave up after %v; check the address, and that it is this kind of server", openTimeout)

// Open connects to store. ctx bounds only the opening, which fails if the store is
// away, unless [WaitForStore] is given. After an error there is nothing to close.
func Open(ctx context.Context, store Store, opts ...Option) (*Locker, error) {
	if store == nil {
		return nil, errors.New("joblock: Open: the store is nil")
	}
	cfg, err := newConfig(opts)
	if err != nil {
		return nil, err
	}
	l, err := open(ctx, store, cfg)
	if !cfg.waitForStore || !mayPass(err) {
		return l, err
	}
	logger, _ := isolateCallbacks(cfg)
	logger.WarnContext(ctx, "joblock: waiting for the store", "error", err)
	for timing.Sleep(ctx, reopenAfter) {
		l, nextErr := open(ctx, store, cfg)
		if !mayPass(nextErr) {
			return l, nextErr
		}
		if ctx.Err() == nil { // or the attempt was cut short, and the one before says more
			err = nextErr
		}
	}
	return nil, fmt.Errorf("%w; stopped waiting: %w", err, ctx.Err())
}

// mayPass reports whether err is a failure that waiting could mend.
func mayPass(err error) bool {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	netErr, isNetErr := errors.AsType[*net.OpError](err)
	// A TLS alert, as for a missing client certificate. A server that has yet to load its own sends "internal error".
	turnedAway := isNetErr && netErr.Op == "remote error" && netErr.Err.Error() != "tls: internal error"
	return err != nil && !untrusted && !notTLS && !turnedAway && !errors.Is(err, ErrRefused)
}

// open makes one attempt.
func open(ctx context.Context, store Store, cfg config) (*Locker, error) {
	l := &Locker{
		id:          rand.Text()[:16],
		holder:      cfg.holder,
		kind:        store.Kind(),
		givenLogger: cfg.logger,
		timeout:     min(max(cfg.ttl/5, time.Second), 5*time.Second),
		renewNow:    make(chan struct{}, 1),
		drained:     make(chan struct{}),
		queues:      map[string]*queue{},
		claims:      map[ClaimID]*claim{},
	}
	l.logger, l.observer = isolateCallbacks(cfg)
	l.open, l.beginClose = context.WithCancel(context.Background())
	l.tryTimeouts = timing.NewTimeouts(l.open, l.timeout)
	l.releaseTimeouts = timing.NewTimeouts(context.Background(), l.timeout)
	l.close = sync.OnceValue(l.shutDown)

	ctx, cancel := context.WithTimeoutCause(ctx, openTimeout, errOpenTimeout)
	defer cancel()
	var err error
	l.session, err = store.Open(ctx, SessionConfig{
		ID: l.id, Holder: cfg.holder, TTL: cfg.ttl, Timeout: l.timeout, Logger: l.logger, ReadOnly: cfg.readOnly,
		Admit: l.admit, Recheck: func() { signal(l.renewNow) },
	})
	if err != nil && errors.Is(context.Cause(ctx), errOpenTimeout) {
		err = fmt.Errorf("%w: %w", errOpenTimeout, err)
	}
	if err != nil {
		return nil, fmt.Errorf("joblock: open %s store: %w", l.kind, err)
	}
	if cfg.readOnly {
		l.session = readOnlySession{Session: l.session, ttl: cfg.ttl}
	}
	first, err := l.session.Renew(ctx, nil)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("joblock: open %s store: %w", l.kind, err), l.session.Close())
	}
	l.ttl.Store(int64(first.TTL))
	l.deadlineTimer = time.AfterFunc(MaxTTL, l.checkDeadlines)
	renewing, stopRenewing := context.WithCancel(context.Background())
	l.stopRenewing = stopRenewing
	l.renewer.Go(func() { l.keepRenewing(renewing, first.interval()) })
	return l, nil
}
