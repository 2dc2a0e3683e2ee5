package asynqlock_test

import (
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/middleware/asynqlock"
)

// A fakeProvider is a provider that fails while it is empty.
type fakeProvider struct {
	configs atomic.Pointer[[]*asynq.PeriodicTaskConfig]
}

func (s *fakeProvider) put(configs ...*asynq.PeriodicTaskConfig) { s.configs.Store(&configs) }

func (s *fakeProvider) GetConfigs() ([]*asynq.PeriodicTaskConfig, error) {
	if configs := s.configs.Load(); configs != nil {
		return *configs, nil
	}
	return nil, errors.New("no configuration")
}

func TestPeriodicTasksFollowTheProvider(t *testing.T) {
	d, provider := newSchedulerFixture(t), new(fakeProvider)
	config := func(payload string, opts ...asynq.Option) *asynq.PeriodicTaskConfig {
		return &asynq.PeriodicTaskConfig{Cronspec: often, Task: asynq.NewTask("report", []byte(payload)), Opts: opts}
	}
	awaitPayload := func(payload string) *asynq.TaskInfo {
		has := func(info *asynq.TaskInfo) bool { return string(info.Payload) == payload }
		tasks := d.await(func() bool { return slices.ContainsFunc(d.enqueued, has) })
		return tasks[slices.IndexFunc(tasks, has)]
	}
	m, err := asynqlock.NewPeriodicTaskManager(lockerOn(t, d.store), asynq.PeriodicTaskManagerOpts{
		PeriodicTaskConfigProvider: provider, RedisUniversalClient: d.redis, SchedulerOpts: d.opts(), SyncInterval: 20 * time.Millisecond,
	})
	require.NoError(t, err)
	defer m.Shutdown()
	assert.ErrorContains(t, m.Start(), "no configuration")
	provider.put(nil)
	assert.ErrorContains(t, m.Start(), "config 0 is nil")

	provider.put(&asynq.PeriodicTaskConfig{Cronspec: "0 0 30 2 *", Task: asynq.NewTask("never", nil)}, config("old", asynq.TaskID("x")))
	require.NoError(t, m.Start())
	d.awaitLine("never fires")
	old := awaitPayload("old")

	provider.put(config("new", asynq.TaskID("x")), config("added"))
	awaitPayload("added")
	require.NoError(t, d.inspector().DeleteTask("default", old.ID))
	awaitPayload("new")

	provider.configs.Store(nil)
	d.awaitLine("stay as they were")
	d.awaitTasks(len(d.awaitTasks(0)) + 2)

	provider.put()
	d.awaitLine(`Unregistered periodic task: entryID="report:`)
}

func TestPeriodicTaskManagerRefusesIncompleteOptions(t *testing.T) {
	locks := lockerOn(t, newSchedulerFixture(t).store)
	for cause, opts := range map[string]asynq.PeriodicTaskManagerOpts{
		"Provider is nil":         {},
		"Redis connection is nil": {PeriodicTaskConfigProvider: new(fakeProvider)},
		"SyncInterval":            {PeriodicTaskConfigProvider: new(fakeProvider), SyncInterval: -1},
	} {
		_, err := asynqlock.NewPeriodicTaskManager(locks, opts)
		assert.ErrorContains(t, err, cause)
	}
}
