package schedule_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/locker/memlock"
	"github.com/joblock/joblock/schedule"
)

// A fleet is replicas on one store, in a synctest bubble. Ticks are written as
// the time since the bubble began, which is at midnight UTC.
type fleet struct {
	t     *testing.T
	store *memlock.Store
	began time.Time

	mu      sync.Mutex
	started []time.Duration
	done    []time.Duration
	events  []locker.Event
	log     bytes.Buffer
}

func inFleet(t *testing.T, test func(*testing.T, *fleet)) {
	synctest.Test(t, func(t *testing.T) { test(t, &fleet{t: t, store: memlock.New(), began: time.Now()}) })
}

// until lets the bubble's clock reach d, and the replicas come to rest.
func (f *fleet) until(d time.Duration) {
	time.Sleep(time.Until(f.began.Add(d)))
	synctest.Wait()
}

// job works for d, or until it is cancelled.
func (f *fleet) job(d time.Duration) func(context.Context, time.Time) error {
	return func(ctx context.Context, tick time.Time) error {
		f.note(&f.started, tick)
		select {
		case <-time.After(d):
			f.note(&f.done, tick)
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// instantJob is over before any cancellation can stop it.
func (f *fleet) instantJob(ctx context.Context, tick time.Time) error {
	return f.job(0)(context.WithoutCancel(ctx), tick)
}

func (f *fleet) note(list *[]time.Duration, tick time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	*list = append(*list, tick.Sub(f.began))
}

func (f *fleet) expect(started, done []time.Duration) {
	f.t.Helper()
	f.mu.Lock()
	defer f.mu.Unlock()
	assert.Equal(f.t, started, f.started, "ticks started")
	assert.Equal(f.t, done, f.done, "ticks done")
}

func (f *fleet) expectOnce(ticks []time.Duration) {
	f.t.Helper()
	f.expect(ticks, ticks)
}

func (f *fleet) Write(p []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.log.Write(p)
}

func (f *fleet) logged() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.log.String()
}

func (f *fleet) Observe(_ context.Context, e locker.Event) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.events = append(f.events, e)
}

func (f *fleet) failedTicks() []locker.Event {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(f.events), func(e locker.Event) bool { return e.Kind != locker.EventTick || e.Err == nil })
}

func minutes(ns ...int) (ds []time.Duration) {
	for _, n := range ns {
		ds = append(ds, time.Duration(n)*time.Minute)
	}
	return ds
}

type replica struct {
	*schedule.Scheduler
	t     *testing.T
	locks *locker.Locker
	link  *link
	skew  atomic.Int64
	stop  func()
}

func (f *fleet) replica(opts ...schedule.Option) *replica {
	r := &replica{t: f.t, link: &link{Store: f.store}}
	var err error
	r.locks, err = locker.Open(f.t.Context(), r.link, locker.WithObserver(f), locker.WithLogger(slog.New(slog.NewTextHandler(f, nil))))
	require.NoError(f.t, err)
	f.t.Cleanup(func() { assert.NoError(f.t, r.locks.Close()) })
	clock := schedule.WithClock(func() time.Time { return time.Now().Add(time.Duration(r.skew.Load())) })
	r.Scheduler = schedule.New(r.locks, append(opts, clock)...)
	return r
}

// start runs a replica with one job, named "job".
func (f *fleet) start(spec string, work time.Duration, opts ...schedule.JobOption) *replica {
	r := f.replica()
	require.NoError(f.t, r.Add("job", spec, f.job(work), opts...))
	return r.start()
}

func (r *replica) start() *replica {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(r.t, r.Run(ctx)) })
	r.stop = func() { cancel(); running.Wait() }
	r.t.Cleanup(r.stop)
	synctest.Wait()
	return r
}

// A link is one replica's way to the store, which can be cut.
type link struct {
	locker.Store
	cut, refusesRecords atomic.Bool
}

type linkSession struct {
	locker.Session
	cut, refusesRecords *atomic.Bool
}

var errCut = errors.New("the link is cut")

func (l *link) Open(ctx context.Context, cfg locker.SessionConfig) (locker.Session, error) {
	session, err := l.Store.Open(ctx, cfg)
	return linkSession{session, &l.cut, &l.refusesRecords}, err
}

func (s linkSession) Try(ctx context.Context, c locker.Claim) (locker.Answer, error) {
	if s.cut.Load() {
		return locker.Answer{}, errCut
	}
	return s.Session.Try(ctx, c)
}

func (s linkSession) Renew(ctx context.Context, cs []locker.Claim) (locker.Renewal, error) {
	if s.cut.Load() {
		return locker.Renewal{}, errCut
	}
	return s.Session.Renew(ctx, cs)
}

func (s linkSession) Release(ctx context.Context, c locker.Claim) error {
	if s.cut.Load() {
		return errCut
	}
	return s.Session.Release(ctx, c)
}

func (s linkSession) Mark(ctx context.Context, key string, to time.Time) (mark, now time.Time, err error) {
	if s.cut.Load() {
		return mark, now, errCut
	}
	return s.Session.Mark(ctx, key, to)
}

func (s linkSession) List(ctx context.Context, prefix string) ([]locker.Entry, error) {
	if s.cut.Load() {
		return nil, errCut
	}
	return s.Session.List(ctx, prefix)
}

func (s linkSession) SwapRecord(ctx context.Context, r locker.Record) (locker.Record, error) {
	if s.cut.Load() {
		return locker.Record{}, errCut
	}
	if s.refusesRecords.Load() {
		return locker.Record{}, locker.ErrRefused
	}
	return s.Session.SwapRecord(ctx, r)
}
