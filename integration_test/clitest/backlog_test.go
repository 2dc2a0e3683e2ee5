package clitest

import (
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/integration_test/setups"
	"github.com/joblock/joblock/middleware/asynqlock"
)

func TestBacklogShowsWaitingTasksAndHaltsAndWritesNothing(t *testing.T) {
	f := newFleet(t, redisStore)
	server := servers.StartRedis(t, servers.RedisOptions{Password: password})
	f.addr = server.Addr
	assert.Equal(t, "[]\n", f.start("backlog", "--json").exits(0).stdout.String())

	client, inspector := asynqlock.NewClientFromRedisClient(server.Admin), asynq.NewInspectorFromRedisClient(server.Admin)
	for _, id := range []string{"first", "second", "third"} {
		_, err := client.EnqueueInOrder(t.Context(), "odd\x1b[2J\xff", asynq.NewTask("post", nil), asynq.Queue("ledger"), asynq.TaskID(id))
		require.NoError(t, err)
		_, err = client.Enqueue(asynq.NewTask("report", nil))
		require.NoError(t, err)
	}
	require.NoError(t, inspector.ArchiveTask("ledger", "first"))
	locks := setups.OfRedis(server).Open(t)
	lease, err := locks.Lock(t.Context(), "report")
	require.NoError(t, err)
	worker := asynqlock.NewServerFromRedisClient(server.Admin, asynq.Config{LogLevel: asynq.FatalLevel})
	require.NoError(t, worker.Start(asynqlock.Singleton(locks)(asynq.NotFoundHandler())))
	require.Eventually(t, func() bool {
		info, err := inspector.GetQueueInfo("default")
		return err == nil && info.Scheduled == 3
	}, waitTimeout, 10*time.Millisecond)
	worker.Shutdown()
	require.NoError(t, lease.Unlock())
	require.NoError(t, locks.Close())
	require.NoError(t, server.Admin.ConfigSet(t.Context(), "min-replicas-to-write", "1").Err())

	assert.Regexp(t, `^QUEUE +KEY +WAITING +SINCE +HALTED BY\ndefault +report +3 +20\S+Z +-\nledger +\Q"odd\x1b[2J\xff"\E +2 +20\S+Z +first\n$`,
		f.start("backlog").exits(0).stdout.String())
	assert.Regexp(t, `^\[{"queue":"ledger","key":"odd[^"]+","key_base64":"b2RkG1sySv8=","waiting":2,"since":"20[^"]+Z","halted_by":"first"}\]\n$`,
		f.start("backlog", "od", "--json").exits(0).stdout.String())
	assert.Regexp(t, `^\[{"queue":"default","key":"report","waiting":3,"since":"[^"]+"}\]\n$`,
		f.start("backlog", "--queue", "default", "--json").exits(0).stdout.String())
}

func TestBacklogSaysWhichServerItNeeds(t *testing.T) {
	f := newFleet(t, mysqlStore)
	assert.Contains(t, f.start("backlog").exits(exitUsage).stderr.String(), "the Redis that has asynq's queues")
	assert.Contains(t, f.start("backlog", "--store", "redis://"+redisServer.Addr).exits(exitBroken).stderr.String(), "NOAUTH")
}
