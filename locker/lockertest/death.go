package lockertest

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/locker"
)

var errSilent = errors.New("lockertest: the session has been silenced")

// A killableStore is a Store for one Locker, whose process the suite can cut off or kill.
type killableStore struct {
	locker.Store
	locker.Session
	close func() error

	calls  sync.RWMutex // read-locked by each call in flight
	silent bool

	mu    sync.Mutex
	until time.Time // the latest end of a Term that the Locker was given
}

func (r *fixture) openKillable() (*locker.Locker, *killableStore) {
	r.Helper()
	m := &killableStore{Store: r.store}
	return r.openOn(m, locker.WithTTL(shortTTL)), m
}

// silence lets no more calls through, and returns until when the store has
// promised to keep the session's claims.
func (m *killableStore) silence() time.Time {
	m.calls.Lock()
	defer m.calls.Unlock()
	m.silent = true
	return m.until
}

// kill also closes the session, since a client such as ZooKeeper's would keep
// it alive with pings of its own.
func (m *killableStore) kill() error {
	m.silence()
	return m.close()
}

func (m *killableStore) promised(t locker.Term) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if t.Until.After(m.until) {
		m.until = t.Until
	}
}

func (m *killableStore) Open(ctx context.Context, cfg locker.SessionConfig) (_ locker.Session, err error) {
	if m.Session, err = m.Store.Open(ctx, cfg); err != nil {
		return nil, err
	}
	m.close = sync.OnceValue(m.Session.Close)
	return m, nil
}

func (m *killableStore) Close() error { return m.close() }

func (m *killableStore) Try(ctx context.Context, claim locker.Claim) (locker.Answer, error) {
	m.calls.RLock()
	defer m.calls.RUnlock()
	if m.silent {
		return locker.Answer{}, errSilent
	}
	answer, err := m.Session.Try(ctx, claim)
	if err == nil {
		m.promised(answer.Term)
	}
	return answer, err
}

func (m *killableStore) Renew(ctx context.Context, claims []locker.Claim) (locker.Renewal, error) {
	m.calls.RLock()
	defer m.calls.RUnlock()
	if m.silent {
		return locker.Renewal{}, errSilent
	}
	renewal, err := m.Session.Renew(ctx, claims)
	if err == nil && len(claims) > 0 && len(renewal.Missed) == 0 {
		m.promised(renewal.Term)
	}
	return renewal, err
}

// Release claims success once silent, so that Close has nothing to retry.
func (m *killableStore) Release(ctx context.Context, claim locker.Claim) error {
	m.calls.RLock()
	defer m.calls.RUnlock()
	if m.silent {
		return nil
	}
	return m.Session.Release(ctx, claim)
}

func holderIsToldBeforeAnotherEnters(r *fixture) {
	a, process := r.openKillable()
	lease := r.lock(a)
	var entered time.Time
	waiter := r.startDo(r.open(), func(context.Context) error {
		entered = time.Now()
		assert.ErrorIs(r, context.Cause(lease.Context()), locker.ErrLost, "the old holder when the new one entered")
		return nil
	})
	r.awaitWaiting(a, 1)
	time.Sleep(a.TTL() / 3) // so that the promise is a renewal's

	promised := process.silence()
	receive(r, lease.Context().Done(), "the holder to be told")
	time.Sleep(time.Until(promised))
	require.NoError(r, process.kill())
	require.NoError(r, <-waiter)
	assert.False(r, entered.Before(promised), "the key was given away %v before the end of its Term", promised.Sub(entered))
}

func deadHoldersKeyIsTakenOver(r *fixture) {
	a, process := r.openKillable()
	dead := r.lock(a)
	b := r.open()
	require.NoError(r, process.kill())
	died := time.Now()
	assert.Greater(r, r.lock(b).Fence(), dead.Fence())
	assert.Less(r, time.Since(died), a.TTL()+lateness)
}

func deadWaitersPlaceIsTakenOver(r *fixture) {
	a := r.open()
	lease := r.lock(a)
	doomed, process := r.openKillable()
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	r.start(func() error { return doomed.Do(ctx, r.key, nothing) })
	r.awaitWaiting(a, 1)
	next := r.startDo(r.open(), nothing)
	r.awaitWaiting(a, 2)

	require.NoError(r, process.kill())
	died := time.Now()
	cancel()
	require.NoError(r, lease.Unlock())
	require.NoError(r, <-next)
	assert.Less(r, time.Since(died), doomed.TTL()+lateness)
}
