package locker_test

import (
	"context"
	"errors"
	"flag"
	"maps"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/locker/memlock"
)

// The seed fixes the steps; the order of goroutines within one is still Go's.
// For a longer search: go test -run RandomOrders -rapid.seed 2 -rapid.checks 10000
func TestPromisesHoldInRandomOrders(t *testing.T) {
	if flag.Lookup("rapid.seed").Value.String() == "0" {
		require.NoError(t, flag.Set("rapid.seed", "1"))
	}
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			m := newModel(t)
			defer m.shutDown()
			steps := map[string]func(*rapid.T){
				"lock": m.lock, "lock too": m.lock, "lock as well": m.lock, "cancel": m.cancel,
				"unlock": m.unlock, "unlock too": m.unlock, "wait": m.wait, "wait too": m.wait,
				"fail": m.fail, "heal": m.heal, "delay admissions": m.delayAdmissions,
				"revoke": m.revoke, "restart": m.restart,
			}
			names := slices.Sorted(maps.Keys(steps))
			for range rapid.IntRange(20, 100).Draw(t, "steps") {
				steps[rapid.SampledFrom(names).Draw(t, "step")](t)
				synctest.Wait()
			}
			m.recover()
		})
	})
}

var modelLimits = map[string][]int{"a": {1}, "b": {1}, "shared": {2, 2, 3, 1, locker.SharedLimit, locker.SharedLimit}}

var modelFaults = []fault{
	lostRequest, lostReply, hang, hangAfter, refusal,
	appliedLate(time.Second), appliedLate(ttl + time.Second),
	slowReply(time.Second), slowReply(ttl), slowRequest(time.Second), slowRequest(ttl),
}

// A model drives a few processes, and checks each grant as it is made.
type model struct {
	t       *rapid.T
	store   *memlock.Store
	running []*process
	all     []*process
	cancels []context.CancelFunc
	calls   sync.WaitGroup

	mu      sync.Mutex
	waiting int
	stays   []*openLease
	fences  map[string]int64
}

// An openLease is a lease that its holder has not yet unlocked.
type openLease struct {
	*locker.Lease
	limit int
	told  time.Time // when its context ended
}

func newModel(t *rapid.T) *model {
	m := &model{t: t, store: memlock.New(), fences: map[string]int64{}}
	for range 3 {
		m.running = append(m.running, m.open())
	}
	return m
}

func (m *model) open() *process {
	p := openProcess(m.t, m.store)
	m.all = append(m.all, p)
	return p
}

func (m *model) drawProcess(t *rapid.T) *process {
	return m.running[rapid.IntRange(0, len(m.running)-1).Draw(t, "process")]
}

func drawKey(t *rapid.T) string {
	return rapid.SampledFrom([]string{"a", "a", "shared", "b"}).Draw(t, "key")
}

func drawTime(t *rapid.T, label string) time.Duration {
	return rapid.SampledFrom([]time.Duration{time.Millisecond, time.Second, ttl / 3, ttl * 4 / 5, ttl, 2 * ttl}).Draw(t, label)
}

func (m *model) lock(t *rapid.T) {
	p, key := m.drawProcess(t), drawKey(t)
	limit := rapid.SampledFrom(modelLimits[key]).Draw(t, "limit")
	acquire, bounded, opts := p.Lock, false, []locker.LockOption{locker.Shared()}
	if limit != locker.SharedLimit {
		opts[0] = locker.Limit(limit)
	}
	switch rapid.SampledFrom([]string{"Lock", "Lock", "TryLock", "WaitAtMost", "HoldAtMost"}).Draw(t, "how") {
	case "TryLock":
		acquire, bounded = p.TryLock, true
	case "WaitAtMost":
		opts, bounded = append(opts, locker.WaitAtMost(drawTime(t, "wait"))), true
	case "HoldAtMost":
		opts = append(opts, locker.HoldAtMost(drawTime(t, "hold")))
	}
	ctx, cancel := context.WithCancel(context.Background())
	m.cancels = append(m.cancels, cancel)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.waiting++
	m.calls.Go(func() {
		lease, err := acquire(ctx, key, opts...)
		m.mu.Lock()
		defer m.mu.Unlock()
		m.waiting--
		switch {
		case err == nil:
			m.checkGrantLocked(lease, limit)
		case errors.Is(err, locker.ErrLost):
			m.t.Errorf("an acquire failed as lost: %v", err)
		case !bounded && !errors.Is(err, context.Canceled) && !errors.Is(err, locker.ErrClosed) && !errors.Is(err, locker.ErrRefused):
			m.t.Errorf("Lock did not ride out an outage: %v", err)
		}
	})
}

// checkGrantLocked checks promises of one holder, notice and fences.
func (m *model) checkGrantLocked(lease *locker.Lease, limit int) {
	key, inside, smallest := lease.Key(), 0, limit
	for _, s := range m.stays {
		if s.Key() == key && (s.told.IsZero() || time.Since(s.told) < ttl/5) {
			inside++
			smallest = min(smallest, s.limit)
		}
	}
	assert.Less(m.t, inside, smallest, "holders of %q that have not had their notice", key)
	if lease.Exclusive() {
		assert.Greater(m.t, lease.Fence(), m.fences[key], "the fence of %q", key)
		m.fences[key] = lease.Fence()
	}
	s := &openLease{Lease: lease, limit: limit}
	m.stays = append(m.stays, s)
	context.AfterFunc(lease.Context(), func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		s.told = time.Now()
	})
}

func (m *model) cancel(t *rapid.T) {
	if back := rapid.IntRange(1, 6).Draw(t, "calls ago"); back <= len(m.cancels) {
		m.cancels[len(m.cancels)-back]()
	}
}

func (m *model) unlock(t *rapid.T) { m.unlockAt(rapid.IntRange(0, 5).Draw(t, "lease")) }

func (m *model) unlockAt(i int) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.stays) == 0 {
		return false
	}
	i %= len(m.stays)
	s := m.stays[i]
	m.stays = slices.Delete(m.stays, i, i+1)
	ended := s.Context().Err() != nil
	m.calls.Go(func() {
		assert.Equal(m.t, ended, errors.Is(s.Unlock(), locker.ErrLost), "whether Unlock said that the lease had ended")
	})
	return true
}

func (m *model) wait(t *rapid.T) { time.Sleep(drawTime(t, "time")) }

func (m *model) fail(t *rapid.T) {
	k := m.drawProcess(t).link
	f := modelFaults[rapid.IntRange(0, len(modelFaults)-1).Draw(t, "fault")]
	o := rapid.SampledFrom([]op{opTry, opRenew, opRelease}).Draw(t, "call")
	switch rapid.SampledFrom([]string{"once", "always", "every call"}).Draw(t, "scope") {
	case "once":
		k.failNext(o, f)
	case "always":
		k.fail(f, o)
	default:
		k.fail(f)
	}
}

func (m *model) heal(t *rapid.T) { m.drawProcess(t).link.heal() }

func (m *model) delayAdmissions(t *rapid.T) {
	m.drawProcess(t).link.delayAdmits(drawTime(t, "delay"), drawTime(t, "repeat"))
}

func (m *model) revoke(t *rapid.T) {
	p, key := m.drawProcess(t), drawKey(t)
	m.calls.Go(func() { _ = p.Revoke(context.Background(), key) }) // the link may be down
}

func (m *model) restart(t *rapid.T) {
	i := rapid.IntRange(0, len(m.running)-1).Draw(t, "process")
	old := m.running[i]
	m.running[i] = m.open()
	m.calls.Go(func() { assert.NoError(m.t, old.Close()) })
}

// recover checks that once the faults stop, every waiter gets its turn and
// nothing is left, in the processes or in the store.
func (m *model) recover() {
	for _, p := range m.all {
		p.link.heal()
		p.link.delayAdmits()
	}
	pass(4 * ttl) // for slow calls to land, and what they leave to run out
	for m.unlockAt(0) {
		synctest.Wait()
	}
	m.mu.Lock()
	assert.Zero(m.t, m.waiting, "callers still waiting for keys that nobody holds")
	m.mu.Unlock()
	for _, p := range m.all {
		p.checkIdle(m.t)
	}
	infos, err := m.running[0].List(context.Background(), "")
	assert.NoError(m.t, err)
	assert.Empty(m.t, infos)
}

func (m *model) shutDown() {
	for _, cancel := range m.cancels {
		cancel()
	}
	for _, p := range m.running {
		assert.NoError(m.t, p.Close())
	}
	m.calls.Wait()
}
