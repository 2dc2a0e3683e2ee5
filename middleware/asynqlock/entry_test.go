package asynqlock_test

import (
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEntryIsKnownByItsContentOrItsTaskID(t *testing.T) {
	d := newSchedulerFixture(t)
	id := func(spec, kind, payload string, opts ...asynq.Option) string {
		id, err := d.scheduler(nil).Register(spec, asynq.NewTask(kind, []byte(payload)), opts...)
		require.NoError(t, err)
		return id
	}
	at := time.Date(2100, 1, 1, 0, 0, 0, 0, time.UTC)
	base := id("0 * * * *", "ab", "c", asynq.Queue("q"), asynq.Deadline(at))
	assert.Equal(t, "ab:287999746c7206568e80efe6", base, "another ID would run ticks twice during an upgrade")
	assert.Equal(t, base, id(" 0  * * * *", "ab", "c", asynq.Queue("r"), asynq.Deadline(at.In(time.FixedZone("X", 3600))), asynq.Queue("q")))
	for _, other := range []string{
		id("1 * * * *", "ab", "c", asynq.Queue("q"), asynq.Deadline(at)),
		id("0 * * * *", "a", "bc", asynq.Queue("q"), asynq.Deadline(at)),
		id("0 * * * *", "ab", "d", asynq.Queue("q"), asynq.Deadline(at)),
		id("0 * * * *", "ab", "c", asynq.Queue("r"), asynq.Deadline(at)),
		id("0 * * * *", "ab", "c", asynq.Queue("q"), asynq.ProcessAt(at)),
	} {
		assert.NotEqual(t, base, other)
	}
	assert.Equal(t, id("@daily", "a", "1", asynq.TaskID("x")), id("@hourly", "b", "2", asynq.TaskID("x")))
}

func TestRegisterRefusesBadEntriesWithTheCause(t *testing.T) {
	s, task := newSchedulerFixture(t).scheduler(nil), asynq.NewTask("report", nil)
	refusal := func(spec string, task *asynq.Task, opts ...asynq.Option) error {
		_, err := s.Register(spec, task, opts...)
		return err
	}
	assert.ErrorContains(t, refusal("CRON_TZ=UTC", task), "gives no times")
	assert.ErrorContains(t, refusal("@daily", nil), "task is nil")
	assert.ErrorContains(t, refusal("@daily", task, nil), "option is nil")
	assert.ErrorContains(t, refusal("@daily", asynq.NewTask(" ", nil)), "type is blank")
	assert.ErrorContains(t, refusal("@daily", task, asynq.Queue("")), "must not be blank")
	assert.ErrorContains(t, refusal("@daily", asynq.NewTask("report", nil, asynq.Unique(0))), "at least 1s")
	require.NoError(t, refusal("@daily", task))
	assert.ErrorContains(t, refusal("@daily", task), "cannot be told from")
}
