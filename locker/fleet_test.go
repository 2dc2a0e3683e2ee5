package locker_test

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/locker/memlock"
)

const (
	key = "job"
	ttl = locker.DefaultTTL
)

// A fleet is a few processes on one store, in a synctest bubble. The bubble
// fails a test that leaves a goroutine behind.
type fleet struct {
	*testing.T
	ctx   context.Context // ends long after any wait that a test intends
	store *memlock.Store
	a, b  *process
}

// A process is a Locker with its link to the store, and all that it has reported.
type process struct {
	*locker.Locker
	link *link

	mu     sync.Mutex
	events []locker.Event
	log    strings.Builder
}

func inFleet(t *testing.T, test func(f *fleet)) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		f := &fleet{T: t, ctx: ctx, store: memlock.New()}
		f.a, f.b = f.start(), f.start()
		test(f)
	})
}

// eachInFleet runs test once for each case, in a fleet of its own.
func eachInFleet[C any](t *testing.T, cases map[string]C, test func(f *fleet, c C)) {
	for name, c := range cases {
		t.Run(name, func(t *testing.T) { inFleet(t, func(f *fleet) { test(f, c) }) })
	}
}

func openProcess(t require.TestingT, store locker.Store, opts ...locker.Option) *process {
	p := &process{link: newLink(t, store)}
	opts = append([]locker.Option{locker.WithObserver(p), locker.WithLogger(slog.New(slog.NewTextHandler(p, nil)))}, opts...)
	var err error
	p.Locker, err = locker.Open(context.Background(), p.link, opts...)
	require.NoError(t, err)
	return p
}

// start adds a process. When the test ends it must close cleanly.
func (f *fleet) start(opts ...locker.Option) *process {
	p := openProcess(f, f.store, opts...)
	f.Cleanup(func() {
		p.link.heal()
		assert.NoError(f, p.Close())
		synctest.Wait()
		p.checkIdle(f)
	})
	return p
}

// checkIdle holds for a process that neither holds nor wants a key.
func (p *process) checkIdle(t assert.TestingT) {
	count := func(kind locker.EventKind) int { return len(p.saw(kind)) }
	assert.Zero(t, p.Kept(), "queues, claims and calls still kept")
	assert.Equal(t, count(locker.EventWait), count(locker.EventGrant)+count(locker.EventSkip)+count(locker.EventGiveUp), "waits and their outcomes")
	assert.Equal(t, count(locker.EventGrant), count(locker.EventRelease), "grants and releases")
}

func (p *process) Observe(_ context.Context, e locker.Event) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.events = append(p.events, e)
}

func (p *process) Write(line []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.log.Write(line)
}

func (p *process) logged() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.log.String()
}

// saw returns the events of one kind, or all of them for "".
func (p *process) saw(kind locker.EventKind) (events []locker.Event) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, e := range p.events {
		if kind == "" || e.Kind == kind {
			events = append(events, e)
		}
	}
	return events
}

func (f *fleet) lock(p *process, opts ...locker.LockOption) *locker.Lease {
	f.Helper()
	lease, err := p.Lock(f.ctx, key, opts...)
	require.NoError(f, err)
	return lease
}

func (f *fleet) try(p *process) error {
	lease, err := p.TryLock(f.ctx, key)
	if err != nil {
		return err
	}
	return lease.Unlock()
}

// within returns a context that ends after d.
func (f *fleet) within(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(f.ctx, d)
	f.Cleanup(cancel)
	return ctx
}

// A call is a function running in the background.
type call struct {
	done  chan struct{}
	err   error
	ended time.Time
}

// spawn returns when fn has gone as far as it can without time passing.
func spawn(fn func() error) *call {
	c := &call{done: make(chan struct{})}
	go func() {
		defer close(c.done)
		c.err = fn()
		c.ended = time.Now()
	}()
	synctest.Wait()
	return c
}

func (f *fleet) do(p *process, fn func(context.Context) error, opts ...locker.LockOption) *call {
	return spawn(func() error { return p.Do(f.ctx, key, fn, opts...) })
}

func (c *call) wait() error {
	<-c.done
	return c.err
}

func (c *call) running() bool {
	synctest.Wait()
	select {
	case <-c.done:
		return false
	default:
		return true
	}
}

// pass lets d go by, and all that is due by then happen.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func nothing(context.Context) error { return nil }

func untilCancelled(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func (f *fleet) mustNotRun(context.Context) error {
	f.Error("the job ran")
	return nil
}

func leaseOf(ctx context.Context) *locker.Lease {
	lease, _ := locker.FromContext(ctx)
	return lease
}
