package redistest

import (
	"io"
	"net"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/redislock"
)

var acknowledging = regexp.MustCompile(`state=online,offset=[1-9]\d*,lag=[01]\b`)

// attachReplica returns a replica that acknowledges, and its link to the primary.
func (r *fixture) attachReplica(primary *servers.Redis) (*servers.Redis, *servers.Proxy) {
	r.do(primary, "CONFIG", "SET", "repl-diskless-sync-delay", 0, "repl-ping-replica-period", 1)
	link := servers.NewProxy(r, primary.Addr)
	host, port, err := net.SplitHostPort(link.Addr)
	require.NoError(r, err)
	replica := servers.StartRedis(r, servers.RedisOptions{Args: []string{"--replicaof", host, port}})
	r.until("the replica", func() bool { return acknowledging.MatchString(r.info(primary, "replication")) })
	return replica, link
}

func (r *fixture) awaitNoReplica(primary *servers.Redis) {
	r.until("the replica to be gone", func() bool { return strings.Contains(r.info(primary, "replication"), "connected_slaves:0") })
}

func TestReplicaThatComesAndIsShutDownStopsNoJob(t *testing.T) {
	t.Parallel()
	r, primary := standalone(t, servers.RedisOptions{})
	l := r.open()
	lease := r.lock(l, key)
	replica, _ := r.attachReplica(primary)
	r.works(l)
	require.Contains(t, r.info(primary, "commandstats"), "cmdstat_wait:")

	r.outlasts(lease, 2*locker.RenewalInterval(l.TTL()))
	replica.Stop()
	r.outlasts(lease, l.TTL()) // and only renewals are sent meanwhile
	other, err := l.TryLock(r.ctx, "other")
	require.NoError(t, err)
	require.NoError(t, other.Unlock())
	assert.Empty(t, r.field(primary, "pause"))
}

func TestBackupTakenAsAReplicaStopsNoJob(t *testing.T) {
	t.Parallel()
	r, primary := standalone(t, servers.RedisOptions{Args: []string{"--repl-diskless-sync", "no"}})
	l := r.open(shortTTL)
	lease := r.lock(l, key)

	backup, err := net.Dial("tcp", primary.Addr)
	require.NoError(t, err)
	t.Cleanup(func() { _ = backup.Close() })
	_, err = io.WriteString(backup, "SYNC\r\n") // as backup tools do, which never acknowledge
	require.NoError(t, err)
	r.until("the backup to be sent", func() bool { return strings.Contains(r.info(primary, "replication"), "state=online") })
	r.outlasts(lease, l.TTL())
	require.Contains(t, r.info(primary, "replication"), "state=online")

	require.NoError(t, backup.Close())
	r.awaitNoReplica(primary)
	r.works(l)
	assert.NoError(t, lease.Unlock())
	assert.Empty(t, r.field(primary, "pause"))
}

func TestPrimaryWhoseReplicaFellSilentIsNotBelieved(t *testing.T) {
	t.Parallel()
	for name, mend := range map[string]func(*servers.Proxy){
		"until it acknowledges": (*servers.Proxy).Heal,
		"for half a minute":     func(*servers.Proxy) {},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, primary := standalone(t, servers.RedisOptions{})
			_, link := r.attachReplica(primary)
			holder := r.open()
			lease := r.lock(holder, key)

			began := time.Now()
			link.BlackHole(servers.Both)
			assert.ErrorContains(t, r.tryErr(r.open(), "other"), "replica")
			assert.ErrorContains(t, r.lost(lease), "replica")
			r.do(primary, "CLIENT", "KILL", "TYPE", "replica") // as repl-timeout would
			r.awaitNoReplica(primary)
			newcomer := r.open()
			err := r.tryErr(newcomer, key)
			assert.ErrorContains(t, err, "locking resumes in")
			assert.NotErrorIs(t, err, locker.ErrBusy)

			mend(link)
			r.works(newcomer)
			r.works(holder)
			r.recovered(began)
			assert.Less(t, time.Since(began), 40*time.Second)
			r.until("the silence to be forgotten", func() bool { return r.field(primary, "silent")+r.field(primary, "silence") == "" })
		})
	}
}

func TestPrimaryIsNotBelievedOnceItsAddressHasMoved(t *testing.T) {
	t.Parallel()
	r, primary := standalone(t, servers.RedisOptions{})
	replica, link := r.attachReplica(primary)
	address := servers.NewProxy(t, primary.Addr)
	r.spec.Addrs = []string{address.Addr}
	l := r.open()
	r.works(l)

	link.BlackHole(servers.Both)
	r.do(replica, "REPLICAOF", "NO", "ONE")
	address.MoveTo(replica.Addr)
	r.until("l to follow the address", func() bool {
		lease, err := l.TryLock(r.ctx, key)
		if err == nil {
			assert.NotEmpty(t, r.field(replica, "k:"+key), "it was granted on the old primary")
			require.NoError(t, lease.Unlock())
		}
		return err == nil
	})
}

func TestWithoutReplicaAckASilentReplicaStopsNoJob(t *testing.T) {
	t.Parallel()
	r, primary := standalone(t, servers.RedisOptions{})
	_, link := r.attachReplica(primary)
	l := r.openStore(r.storeOn(redis.NewClient(primary.Options()), redislock.WithoutReplicaAck()), shortTTL)
	lease := r.lock(l, key)
	link.BlackHole(servers.Both)
	r.outlasts(lease, l.TTL())
	r.works(l)
	assert.Positive(t, link.Traffic().Swallowed)
}

// To the thawed primary, its promoted replica seems to have left in good order.
func TestPrimaryThatWasFrozenAndReplacedIsNotBelieved(t *testing.T) {
	t.Parallel()
	r, primary := standalone(t, servers.RedisOptions{})
	replica, _ := r.attachReplica(primary)
	l, network := r.openApart()
	lease := r.lock(l, key)

	network.Refuse()
	primary.Pause()
	time.Sleep(3500 * time.Millisecond) // as long as a hasty failover takes
	r.do(replica, "REPLICAOF", "NO", "ONE")
	primary.Resume()
	r.awaitNoReplica(primary)
	network.Heal()
	require.Empty(t, r.field(primary, "silent"))

	assert.ErrorContains(t, r.lost(lease), "replaced")
	assert.ErrorContains(t, r.tryErr(l, "other"), "replaced")
}

func TestPromotionOfALaggingReplicaLetsNoSecondHolderIn(t *testing.T) {
	t.Parallel()
	r, primary := standalone(t, servers.RedisOptions{})
	replica, link := r.attachReplica(primary)
	time.Sleep(locker.DefaultTTL + 2*time.Second) // or the replica's youth alone would cause a pause
	holder := r.openStore(r.storeOn(redis.NewClient(primary.Options()), redislock.WithoutReplicaAck()))
	link.BlackHole(servers.Both)
	lease := r.lock(holder, key)

	began := time.Now()
	primary.Kill()
	r.do(replica, "REPLICAOF", "NO", "ONE")
	require.Empty(t, r.field(replica, "k:"+key))
	r.succeed(lease, r.openStore(r.storeOn(redis.NewClient(replica.Options()))))()
	r.recovered(began)
	primary.Start() // so that the holder can close promptly
}
