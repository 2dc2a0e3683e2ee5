package asynqlock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/signal"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/joblock/joblock/internal/jobrecord"
	"github.com/joblock/joblock/internal/ticks"
	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/middleware/asynqlock/internal/broker"
	"github.com/joblock/joblock/schedule"
)

// A Scheduler stands in for [asynq.Scheduler], and enqueues each tick once
// however many replicas run it, and whatever reply is lost or process dies. An enqueue
// that fails is tried again until the entry's next tick. Ticks that are not enqueued
// are reported as package schedule reports them. It is safe for concurrent use.
type Scheduler struct {
	opts      asynq.SchedulerOpts
	each      []schedule.JobOption
	log       leveledLog
	jobs      *schedule.Scheduler
	redis     redis.UniversalClient
	ownsRedis bool
	locks     *locker.Locker
	database  database
	producer  *broker.TickProducer
	inspector *asynq.Inspector
	invalid   error // a mistake in the constructor's arguments

	life    context.Context // ends when Shutdown begins
	endLife context.CancelFunc
	stopped chan struct{} // closed when no job runs any more
	err     error         // why, if not Shutdown; set before that
	finish  sync.Once
	added   chan struct{} // brings the next heartbeat forward

	mu      sync.Mutex
	started bool
	entries map[string]*entry
}

// NewScheduler is [asynq.NewScheduler] with the locks in l. opts may be nil, and
// each applies to every entry. A nil Locker or a bad r is reported by Register,
// Start and Ping.
func NewScheduler(l *locker.Locker, r asynq.RedisConnOpt, opts *asynq.SchedulerOpts, each ...schedule.JobOption) *Scheduler {
	var client redis.UniversalClient
	if r != nil {
		client, _ = r.MakeRedisClient().(redis.UniversalClient)
	}
	s := NewSchedulerFromRedisClient(l, client, opts, each...)
	s.ownsRedis = true
	return s
}

// NewSchedulerFromRedisClient is [NewScheduler] on a client that the caller
// closes, after Shutdown.
func NewSchedulerFromRedisClient(l *locker.Locker, c redis.UniversalClient, opts *asynq.SchedulerOpts, each ...schedule.JobOption) *Scheduler {
	s := &Scheduler{
		each: each, redis: c, locks: l, database: database{redis: c}, producer: broker.NewTickProducer(c),
		inspector: asynq.NewInspectorFromRedisClient(c),
		stopped:   make(chan struct{}), added: make(chan struct{}, 1), entries: map[string]*entry{},
	}
	if opts != nil {
		s.opts = *opts
	}
	s.opts.Location = cmp.Or(s.opts.Location, time.UTC)
	s.log = newLeveledLog(s.opts.Logger, s.opts.LogLevel)
	s.jobs = schedule.New(l, schedule.WithLocation(s.opts.Location))
	s.life, s.endLife = context.WithCancel(context.Background())
	switch {
	case l == nil:
		s.invalid = errors.New("joblock: scheduler: the Locker is nil")
	case c == nil:
		s.invalid = errors.New("joblock: scheduler: the Redis connection is nil, or not one of go-redis")
	}
	return s
}

// Register has task enqueued at each tick of cronspec, and returns the entry's
// ID, which is the same on every replica. After an error nothing is registered.
//
// An entry is known by its spec and by the task that it would enqueue, with all its
// options; or else by [Named] or an [asynq.TaskID], and its queue. Two entries that
// cannot be told apart are refused. Each task's ID is the entry's with the tick
// added. With a TaskID, a tick gets [asynq.ErrTaskIDConflict] while the entry's
// last task is unfinished.
func (s *Scheduler) Register(cronspec string, task *asynq.Task, opts ...asynq.Option) (entryID string, err error) {
	e, err := newEntry(cronspec, task, opts)
	if err != nil {
		return "", fmt.Errorf("joblock: Register: %w", err)
	}
	if err := s.add(e); err != nil {
		return "", err
	}
	return e.id, nil
}

func (s *Scheduler) add(e *entry) error {
	if s.invalid != nil {
		return s.invalid
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.entries[e.id] != nil {
		return fmt.Errorf("joblock: Register: entry %q cannot be told from one that is registered; give each an asynqlock.Named of its own", e.id)
	}
	job := func(ctx context.Context, tick time.Time) error { return s.enqueueTick(ctx, e, tick) }
	identify := func(j *ticks.Job) {
		j.Key, j.Type = e.key, e.shown.Type
		j.Target = func(ctx context.Context) (jobrecord.Target, error) {
			database, err := s.database.id(ctx)
			return jobrecord.Target{Name: shortHash("%q %q", database.Address, e.target), Created: database.Created}, err
		}
	}
	if err := s.jobs.Add(e.name(), e.spec, job, append(slices.Clip(s.each), identify)...); err != nil {
		return err
	}
	s.entries[e.id] = e
	select {
	case s.added <- struct{}{}:
	default:
	}
	return nil
}

// Unregister removes an entry from this replica. It fails if there is no such entry.
func (s *Scheduler) Unregister(entryID string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.entries[entryID]
	if e == nil {
		return fmt.Errorf("joblock: Unregister: no entry has the ID %q", entryID)
	}
	delete(s.entries, entryID)
	s.jobs.Remove(e.name())
	return nil
}

// Start starts the Scheduler and returns. It fails if the Scheduler is running
// or has been shut down.
func (s *Scheduler) Start() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.invalid != nil:
		return s.invalid
	case s.life.Err() != nil:
		return errors.New("joblock: the scheduler has already been stopped")
	case s.started:
		return errors.New("joblock: the scheduler is already running")
	}
	s.started = true
	go func() {
		defer close(s.stopped)
		var publisher sync.WaitGroup
		defer publisher.Wait()
		defer s.endLife()
		publisher.Go(s.keepPublishing)
		s.log.printf(asynq.InfoLevel, "Scheduler starting, in time zone %v", s.opts.Location)
		if s.err = s.jobs.Run(s.life); s.err != nil {
			s.log.printf(asynq.ErrorLevel, "Scheduler cannot go on: %v", s.err)
		}
	}()
	return nil
}

// Run starts the Scheduler, and shuts it down on SIGTERM or SIGINT. It also
// returns after a call of Shutdown, or with [locker.ErrClosed] when a tick
// finds the Locker closed.
func (s *Scheduler) Run() error { return s.runUntilSignal(s.Start, s.Shutdown) }

func (s *Scheduler) runUntilSignal(start func() error, shutDown func()) error {
	signalled, release := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer release()
	if err := start(); err != nil {
		return err
	}
	select {
	case <-signalled.Done():
	case <-s.stopped:
	}
	shutDown()
	return s.err
}

// Shutdown stops a started Scheduler, and waits for the enqueues in flight. It
// is safe to call twice. Call it before the Locker is closed.
func (s *Scheduler) Shutdown() {
	s.mu.Lock()
	started := s.started
	s.mu.Unlock()
	if !started {
		return
	}
	s.finish.Do(func() {
		s.endLife()
		<-s.stopped
		if s.ownsRedis {
			if err := s.redis.Close(); err != nil {
				s.log.printf(asynq.ErrorLevel, "Scheduler could not close its Redis client: %v", err)
			}
		}
		s.log.printf(asynq.InfoLevel, "Scheduler stopped")
	})
}

// Ping checks the connection to asynq's Redis. After Shutdown it returns nil, as asynq's does.
func (s *Scheduler) Ping() error {
	if s.invalid != nil || s.life.Err() != nil {
		return s.invalid
	}
	return s.redis.Ping(context.Background()).Err()
}
