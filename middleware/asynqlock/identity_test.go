package asynqlock_test

import (
	"strings"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/middleware/asynqlock"
	"github.com/joblock/joblock/schedule"
)

func (d *schedulerFixture) awaitJobs(cond func([]locker.JobInfo) bool) (jobs []locker.JobInfo) {
	d.t.Helper()
	locks := lockerOn(d.t, d.store)
	d.await(func() bool {
		jobs, _ = locks.Jobs(d.t.Context(), "") // the store is in memory
		return cond(jobs)
	})
	return jobs
}

func (d *schedulerFixture) linesWith(part string) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return strings.Count(strings.Join(d.lines, "\n"), part)
}

// requireEachTick requires that ten ticks in a row have each been enqueued once.
func (d *schedulerFixture) requireEachTick(matches func(*asynq.TaskInfo) bool) {
	d.t.Helper()
	var ticks []time.Time
	d.await(func() bool {
		ticks = nil
		for _, task := range d.enqueued {
			if tick, err := time.Parse(time.RFC3339Nano, task.ID[strings.LastIndex(task.ID, "@tick:")+6:]); err == nil && matches(task) {
				ticks = append(ticks, tick)
			}
		}
		return len(ticks) >= 10
	})
	for i := range ticks[1:] {
		require.Equal(d.t, 50*time.Millisecond, ticks[i+1].Sub(ticks[i]))
	}
}

func (d *schedulerFixture) startEveryTick(client redis.UniversalClient, tasks ...*asynq.Task) *asynqlock.Scheduler {
	s := asynqlock.NewSchedulerFromRedisClient(lockerOn(d.t, d.store), client, d.opts(), schedule.EveryTick())
	d.t.Cleanup(s.Shutdown)
	for _, task := range tasks {
		_, err := s.Register(often, task)
		require.NoError(d.t, err)
	}
	require.NoError(d.t, s.Start())
	return s
}

func TestServicesWithQueuesOfTheirOwnEachGetEveryTick(t *testing.T) {
	d := newSchedulerFixture(t)
	for _, queue := range []string{"a", "b", "a", "b"} {
		d.startEveryTick(d.redis, asynq.NewTask("report", nil, asynq.Queue(queue)))
	}
	for _, queue := range []string{"a", "b"} {
		d.requireEachTick(func(task *asynq.TaskInfo) bool { return task.Queue == queue })
	}
}

func TestServicesWithDatabasesOfTheirOwnEachGetEveryTick(t *testing.T) {
	first := newSchedulerFixture(t)
	fixtures := []*schedulerFixture{first}
	for _, opts := range []*redis.Options{{Addr: first.mini.Addr(), DB: 1}, {Addr: miniredis.RunT(t).Addr()}} {
		d := &schedulerFixture{t: t, store: first.store, redis: redis.NewClient(opts)}
		t.Cleanup(func() { assert.NoError(t, d.redis.Close()) })
		fixtures = append(fixtures, d)
	}
	for _, d := range fixtures {
		d.startEveryTick(d.redis, asynq.NewTask("report", nil))
	}
	for _, d := range fixtures {
		d.requireEachTick(func(*asynq.TaskInfo) bool { return true })
	}
}

func TestDatabaseThatIsEmptiedInADeployLosesNoTick(t *testing.T) {
	d := newSchedulerFixture(t)
	s := d.startEveryTick(d.redis, asynq.NewTask("report", nil))
	d.awaitTasks(1)
	s.Shutdown()
	d.mini.FlushAll()
	time.Sleep(200 * time.Millisecond)
	d.startEveryTick(d.redis, asynq.NewTask("report", nil))
	d.requireEachTick(func(*asynq.TaskInfo) bool { return true })
}

func TestEntriesThatDifferInAHeaderOrAnOptionAreBothScheduled(t *testing.T) {
	d := newSchedulerFixture(t)
	tenant := func(name string) *asynq.Task {
		return asynq.NewTaskWithHeaders("report", nil, map[string]string{"tenant": name})
	}
	for range 2 {
		d.startEveryTick(d.redis, tenant("a"), tenant("b"), asynq.NewTask("report", nil, asynq.MaxRetry(1)), asynq.NewTask("report", nil, asynq.MaxRetry(2)))
	}
	d.requireEachTick(func(task *asynq.TaskInfo) bool { return task.Headers["tenant"] == "a" })
	d.requireEachTick(func(task *asynq.TaskInfo) bool { return task.Headers["tenant"] == "b" })
	d.requireEachTick(func(task *asynq.TaskInfo) bool { return task.MaxRetry == 2 })
	assert.Zero(t, d.linesWith("disagree"))
}

func TestNamedEntryIsOneJobWhateverItsPayloadAndHoldsNoTickBack(t *testing.T) {
	d := newSchedulerFixture(t)
	for _, payload := range []string{"old", "new"} {
		d.startEveryTick(d.redis, asynq.NewTask("report", []byte(payload), asynqlock.Named("nightly")))
	}
	d.requireEachTick(func(*asynq.TaskInfo) bool { return true })
	jobs := d.awaitJobs(func(jobs []locker.JobInfo) bool { return len(jobs) == 1 })
	assert.Equal(t, []string{"asynq:schedule:nightly", "report", often}, []string{jobs[0].Key, jobs[0].Type, jobs[0].Spec})
	assert.Zero(t, d.linesWith("disagree"))
}

func TestReplicasThatDisagreeOnAnEntryAreWarnedOnce(t *testing.T) {
	d := newSchedulerFixture(t)
	opts := d.opts()
	opts.HeartbeatInterval = 200 * time.Millisecond
	for _, id := range []string{"random-1", "random-2"} {
		d.start(opts, "@daily", asynq.NewTask("report", nil), asynq.TaskID(id))
	}
	d.await(func() bool { return strings.Count(strings.Join(d.lines, ""), "disagree") == 2 })
	time.Sleep(3 * opts.HeartbeatInterval)
	assert.Equal(t, 2, d.linesWith("disagree"))
}

func TestTickThatIsHeldBackIsReportedAsMissed(t *testing.T) {
	d := newSchedulerFixture(t)
	s := d.start(d.opts(), often, asynq.NewTask("report", nil), asynq.TaskID("x"))
	d.awaitJobs(func(jobs []locker.JobInfo) bool {
		return len(jobs) == 1 && jobs[0].Outcome == locker.OutcomeNotRun && strings.Contains(jobs[0].MissedReason, "is still pending")
	})
	s.Shutdown()
	last, err := lockerOn(t, d.store).LastTick(t.Context(), "asynq:schedule:x")
	require.NoError(t, err)
	assert.Equal(t, "x@tick:"+last.UTC().Format(time.RFC3339Nano), d.enqueued[0].ID)
}

func TestPreEnqueueFuncCanSwapInATaskWithItsOwnOptions(t *testing.T) {
	d := newSchedulerFixture(t)
	opts := d.opts()
	opts.PreEnqueueFunc = func(task *asynq.Task, _ []asynq.Option) {
		*task = *asynq.NewTask("swapped", nil, asynq.Queue("own"), asynq.MaxRetry(2))
	}
	d.start(opts, often, asynq.NewTask("report", nil))
	info := d.awaitTasks(1)[0]
	assert.Equal(t, []any{"swapped", "own", 2}, []any{info.Type, info.Queue, info.MaxRetry})
}

func TestInspectorShowsEachEntryOnceWithItsHistory(t *testing.T) {
	d := newSchedulerFixture(t)
	opts := d.opts()
	opts.HeartbeatInterval = 50 * time.Millisecond
	for range 3 {
		d.start(opts, often, asynq.NewTask("report", []byte("x")), asynq.Queue("mail"), asynqlock.Named("nightly"))
	}
	tasks := d.awaitTasks(5)
	var entries []*asynq.SchedulerEntry
	d.await(func() bool {
		entries, _ = d.inspector().SchedulerEntries() // the assertions below show an error
		return len(entries) > 0 && !entries[0].Prev.IsZero()
	})
	require.Len(t, entries, 1)
	e := entries[0]
	assert.Equal(t, []any{"nightly", often, "report", "x", []asynq.Option{asynq.Queue("mail")}}, []any{e.ID, e.Spec, e.Task.Type(), string(e.Task.Payload()), e.Opts})
	assert.WithinDuration(t, time.Now(), e.Next, time.Minute)

	events, err := d.inspector().ListSchedulerEnqueueEvents("nightly", asynq.PageSize(1000))
	require.NoError(t, err)
	for i, task := range tasks {
		assert.Equal(t, task.ID, events[len(events)-1-i].TaskID)
		assert.WithinDuration(t, time.Now(), events[len(events)-1-i].EnqueuedAt, time.Minute)
	}
}

type fixedConfigs []*asynq.PeriodicTaskConfig

func (c fixedConfigs) GetConfigs() ([]*asynq.PeriodicTaskConfig, error) { return c, nil }

func TestProvidersRefusedEntryShowsInJobs(t *testing.T) {
	d := newSchedulerFixture(t)
	m, err := asynqlock.NewPeriodicTaskManager(lockerOn(t, d.store), asynq.PeriodicTaskManagerOpts{
		RedisUniversalClient: d.redis, SchedulerOpts: d.opts(),
		PeriodicTaskConfigProvider: fixedConfigs{{Cronspec: "0 0 * * 1#2", Task: asynq.NewTask("invoice", nil)}},
	})
	require.NoError(t, err)
	require.NoError(t, m.Start())
	defer m.Shutdown()
	job := d.awaitJobs(func(jobs []locker.JobInfo) bool { return len(jobs) == 1 })[0]
	assert.Equal(t, []any{"invoice", "0 0 * * 1#2", locker.OutcomeRefused}, []any{job.Type, job.Spec, job.Outcome})
	assert.Contains(t, job.Error, "nth weekday")
}
