package asynqlock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/hibiken/asynq"

	"github.com/joblock/joblock/internal/ticks"
	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/schedule"
)

const defaultSyncInterval = 3 * time.Minute // as in asynq

// A PeriodicTaskManager stands in for [asynq.PeriodicTaskManager]: a [Scheduler]
// whose entries follow a provider. Replicas read the provider each in its own
// time, so for up to SyncInterval a changed entry runs in both its old and its
// new form, unless an [asynq.TaskID] names it.
type PeriodicTaskManager struct {
	scheduler *Scheduler
	provider  asynq.PeriodicTaskConfigProvider
	interval  time.Duration
	syncing   sync.WaitGroup

	mu       sync.Mutex        // held through Start and through each sync
	digests  map[string]string // of the registered entries, by ID
	refusals []refusal         // of the sync that is under way
}

// NewPeriodicTaskManager is [asynq.NewPeriodicTaskManager] with the locks in l.
// each applies to every entry.
func NewPeriodicTaskManager(l *locker.Locker, opts asynq.PeriodicTaskManagerOpts, each ...schedule.JobOption) (*PeriodicTaskManager, error) {
	switch {
	case l == nil:
		return nil, errors.New("joblock: NewPeriodicTaskManager: the Locker is nil")
	case opts.PeriodicTaskConfigProvider == nil:
		return nil, errors.New("joblock: NewPeriodicTaskManager: PeriodicTaskConfigProvider is nil")
	case opts.SyncInterval < 0:
		return nil, fmt.Errorf("joblock: NewPeriodicTaskManager: SyncInterval is %v, and must not be negative", opts.SyncInterval)
	}
	m := &PeriodicTaskManager{
		provider: opts.PeriodicTaskConfigProvider, interval: cmp.Or(opts.SyncInterval, defaultSyncInterval), digests: map[string]string{},
	}
	if opts.RedisUniversalClient != nil {
		m.scheduler = NewSchedulerFromRedisClient(l, opts.RedisUniversalClient, opts.SchedulerOpts, each...)
	} else {
		m.scheduler = NewScheduler(l, opts.RedisConnOpt, opts.SchedulerOpts, each...)
	}
	if err := m.scheduler.invalid; err != nil {
		return nil, err
	}
	return m, nil
}

// Start reads the provider, starts the scheduler and returns. If the provider
// fails or gives an incomplete config, nothing is started and Start may be
// called again. A config that cannot be registered is left out, logged, and shown
// by [locker.Locker.Jobs].
func (m *PeriodicTaskManager) Start() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.syncLocked(); err != nil {
		return fmt.Errorf("joblock: start the periodic task manager: %w", err)
	}
	if err := m.scheduler.Start(); err != nil {
		return err
	}
	m.syncing.Go(m.keepInSync)
	return nil
}

// Run is [Scheduler.Run] for the manager.
func (m *PeriodicTaskManager) Run() error { return m.scheduler.runUntilSignal(m.Start, m.Shutdown) }

// Shutdown stops the manager, and waits for the enqueues and the call of the
// provider that are in flight. It is safe to call twice.
func (m *PeriodicTaskManager) Shutdown() {
	m.mu.Lock()
	m.scheduler.Shutdown()
	m.mu.Unlock()
	m.syncing.Wait()
}

func (m *PeriodicTaskManager) keepInSync() {
	ticker := time.NewTicker(m.interval)
	defer ticker.Stop()
	for {
		select {
		case <-m.scheduler.stopped:
			return
		case <-ticker.C:
		}
		m.mu.Lock()
		err := m.syncLocked()
		m.mu.Unlock()
		if err != nil {
			m.scheduler.log.printf(asynq.ErrorLevel, "Periodic tasks stay as they were: %v", err)
		}
	}
}

// syncLocked changes nothing if it returns an error.
func (m *PeriodicTaskManager) syncLocked() error {
	defer m.showRefusals()
	entries, err := m.read()
	if err != nil {
		return err
	}
	type version struct{ id, digest string }
	unregistered := map[version]bool{}
	for _, e := range entries {
		unregistered[version{e.id, e.version}] = true
	}
	log := m.scheduler.log
	for id, digest := range m.digests {
		if unregistered[version{id, digest}] {
			delete(unregistered, version{id, digest})
			continue
		}
		delete(m.digests, id)
		_ = m.scheduler.Unregister(id) // only this method registers and unregisters
		log.printf(asynq.InfoLevel, "Unregistered periodic task: entryID=%q", id)
	}
	for _, e := range entries {
		digest := e.version
		if !unregistered[version{e.id, digest}] {
			continue
		}
		if err := m.scheduler.add(e); err != nil {
			m.refuse(e.spec, e.task, err)
			continue
		}
		m.digests[e.id] = digest
		log.printf(asynq.InfoLevel, "Registered periodic task: cronspec=%q task=%q entryID=%q", e.spec, e.task.Type(), e.id)
	}
	return nil
}

func (m *PeriodicTaskManager) read() ([]*entry, error) {
	configs, err := m.provider.GetConfigs()
	if err != nil {
		return nil, fmt.Errorf("GetConfigs: %w", err)
	}
	entries := make([]*entry, 0, len(configs))
	for i, c := range configs {
		if c == nil || c.Task == nil || c.Cronspec == "" {
			return nil, fmt.Errorf("GetConfigs: config %d is nil, or lacks its Task or Cronspec", i)
		}
		if e, err := newEntry(c.Cronspec, c.Task, c.Opts); err != nil {
			m.refuse(c.Cronspec, c.Task, err)
		} else {
			entries = append(entries, e)
		}
	}
	return entries, nil
}

// A refusal is a provider's config that could not be registered.
type refusal struct {
	spec, taskType, key string
	cause               error
}

func (m *PeriodicTaskManager) refuse(spec string, task *asynq.Task, err error) {
	m.scheduler.log.printf(asynq.ErrorLevel, "Could not register periodic task: cronspec=%q task=%q: %v", spec, task.Type(), err)
	key := fmt.Sprintf("%s%.200s:%s:refused", entryKeyPrefix, task.Type(), shortHash("%q %x", spec, task.Payload()))
	m.refusals = append(m.refusals, refusal{spec: spec, taskType: task.Type(), key: key, cause: err})
}

// showRefusals has them listed until a sync has gone by without them.
func (m *PeriodicTaskManager) showRefusals() {
	ctx, cancel := context.WithTimeout(m.scheduler.life, m.scheduler.locks.TTL())
	defer cancel()
	for _, r := range m.refusals {
		if ticks.Refuse(ctx, m.scheduler.locks, r.key, r.spec, r.taskType, r.cause, 2*m.interval+time.Second) != nil {
			break // the Locker logs a store that fails, and the next sync tries again
		}
	}
	m.refusals = nil
}
