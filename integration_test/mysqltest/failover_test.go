package mysqltest

import (
	"context"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/gormlock"
	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/locker"
)

// A pair is a primary and its replica, behind an address that can move.
type pair struct {
	*fixture
	replica *servers.MySQL
	address *servers.Proxy
}

// pairsStarting bounds those that start at once, since other tests keep the default lease time while these servers start.
var pairsStarting = make(chan struct{}, 2)

func newPair(t *testing.T, args ...string) pair {
	t.Parallel()
	pairsStarting <- struct{}{}
	primary, replica := servers.StartMySQLPair(t, args...)
	<-pairsStarting
	p := pair{fixture: newFixtureOn(t, primary), replica: replica, address: servers.NewProxy(t, primary.Addr)}
	p.spec.Addrs = []string{p.address.Addr}
	p.admin("GRANT ALL ON *.* TO ?@'%'", servers.MySQLUser) // so that read_only does not bind it
	return p
}

func (p pair) onReplica(statement string) {
	p.Helper()
	_, err := p.replica.Admin.ExecContext(p.ctx, statement)
	require.NoError(p, err)
}

// stopReplicating leaves the replica without any later commit.
func (p pair) stopReplicating() {
	p.replica.AwaitReplicated(p, p.server)
	p.onReplica("STOP REPLICA")
}

func (p pair) failOver() {
	p.server.Kill()
	p.address.MoveTo(p.replica.Addr)
}

func (p pair) checksum(m *servers.MySQL) []map[string]string {
	return p.table(m.Admin, "CHECKSUM TABLE "+p.spec.Database+".joblock, "+p.spec.Database+".joblock_marks")
}

// enterAfter has l run a job under the key of earlier, which must have ended by then.
func (s *fixture) enterAfter(earlier *locker.Lease, l *locker.Locker) <-chan error {
	return start(func() error {
		return l.Do(s.ctx, earlier.Key(), func(ctx context.Context) error {
			lease, _ := locker.FromContext(ctx)
			assert.Error(s, earlier.Context().Err(), "two holders")
			assert.Greater(s, lease.Fence(), earlier.Fence())
			return nil
		})
	})
}

func TestJobSurvivesAFailoverThatLosesItsRow(t *testing.T) {
	p := newPair(t)
	earlier, holder := p.open(), p.open()
	stale := p.lock(earlier, "key")
	p.stopReplicating()
	require.NoError(t, stale.Unlock())
	lease := p.lock(holder, "key")
	shared := []*locker.Lease{p.lock(holder, "shared", locker.Limit(2)), p.lock(earlier, "shared", locker.Limit(2))}
	waiter := p.enterAfter(lease, earlier)

	began := time.Now()
	p.failOver()
	newcomer := p.open()
	second := p.enterAfter(lease, newcomer)
	p.requireBusy(newcomer, "key")
	p.recovered(began)
	_, err := newcomer.TryLock(p.ctx, "shared", locker.Limit(2))
	assert.ErrorIs(t, err, locker.ErrBusy)

	time.Sleep(2 * locker.RenewalInterval(locker.DefaultTTL))
	for _, l := range append(shared, lease) {
		assert.NoError(t, l.Unlock())
	}
	assert.NoError(t, <-waiter)
	assert.NoError(t, <-second)
}

func TestHolderLeftWithTheOldPrimaryIsToldBeforeAnotherEnters(t *testing.T) {
	for name, ttl := range map[string]time.Duration{"default": locker.DefaultTTL, "long": longTTL} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t)
			cfg := p.config()
			cfg.Addr = p.server.Addr
			holder := p.openOn(p.connect(cfg), locker.WithTTL(ttl))
			p.stopReplicating()
			lease := p.lock(holder, "key")
			p.failOver()
			assert.NoError(t, <-p.enterAfter(lease, p.open()))
		})
	}
}

// The old primary had dropped this waiter, and let the one behind it in.
func TestWaiterFromBeforeAFailoverGoesToTheBack(t *testing.T) {
	p := newPair(t)
	// A longer lease time would lengthen the pause.
	first, ahead, holder := p.sessionWithTTL(p.gorm(), locker.DefaultTTL), p.sessionWithTTL(p.gorm(), locker.DefaultTTL), p.open()
	claim := locker.Claim{ID: 1, Key: "key", Limit: 1, Queue: true}
	for _, session := range []locker.Session{first, ahead} {
		_, err := session.Try(p.ctx, claim)
		require.NoError(t, err)
	}
	require.NoError(t, first.Release(p.ctx, claim))
	p.exec("UPDATE joblock SET expires = '2999-01-01' WHERE lock_key = 'key'") // as nobody renews the waiter
	p.stopReplicating()
	p.exec("DELETE FROM joblock WHERE max_holders > 0")
	lease := p.lock(holder, "key")

	p.failOver()
	p.lock(holder, "after the pause")
	answer, err := ahead.Try(p.ctx, claim)
	require.NoError(t, err)
	assert.Equal(t, locker.Waiting, answer.Standing)
	assert.NoError(t, lease.Unlock())
}

func TestSwitchoverIsFollowedThoughReadOnlyDoesNotBindTheAccount(t *testing.T) {
	p := newPair(t)
	l := p.open()
	lease := p.lock(l, "key")
	require.NoError(t, p.lock(l, "other").Unlock())
	p.admin("SET GLOBAL read_only = 1")
	before := p.checksum(p.server)
	assert.ErrorContains(t, p.requireBroken(l, "other"), "read-only")
	_, err := l.Once(p.ctx, "tick", time.Now(), nothing, locker.WaitAtMost(0))
	assert.ErrorContains(t, err, "read-only")

	p.stopReplicating()
	p.address.MoveTo(p.replica.Addr)
	p.lock(l, "other")
	assert.Len(t, p.table(p.replica.Admin, "SELECT 1 FROM "+p.spec.Database+".joblock WHERE max_holders > 0"), 2)
	assert.NoError(t, lease.Unlock())
	assert.Equal(t, before, p.checksum(p.server), "nothing is written on the old primary")
}

func TestReplicationGoesOn(t *testing.T) {
	for _, format := range []string{"ROW", "STATEMENT"} {
		t.Run(format, func(t *testing.T) {
			p := newPair(t, "--binlog-format="+format)
			p.onReplica("SET GLOBAL read_only = 1")
			l := p.open()
			p.requireWorks(l, p.open(), "key")
			p.lock(l, "held")
			p.awaitRenewal("held")
			p.leaveDeadRows("dead", 3)
			p.stopReplicating()

			cfg := p.config()
			cfg.Addr = p.replica.Addr
			before := p.checksum(p.replica)
			requireOnlyLists := func(opts ...locker.Option) {
				reader := p.openOn(p.connect(cfg), opts...)
				infos, err := reader.List(p.ctx, "held")
				require.NoError(t, err)
				assert.Len(t, infos, 1)
				time.Sleep(time.Second) // for a sweep
				require.NoError(t, reader.Close())
				assert.Equal(t, before, p.checksum(p.replica))
			}
			requireOnlyLists()
			p.onReplica("SET GLOBAL read_only = 0")
			requireOnlyLists(locker.ReadOnly())
		})
	}
}

func TestReadOnlyLockerCreatesNoTable(t *testing.T) {
	s := newFixture(t)
	l := s.open(locker.ReadOnly())
	infos, err := l.List(s.ctx, "")
	require.NoError(t, err)
	assert.Empty(t, infos)
	_, err = l.Lock(s.ctx, "key")
	assert.ErrorIs(t, err, locker.ErrRefused)
	assert.Empty(t, s.tables())
}

func TestLeaseLostToABackupNamesTheCauseAndTheRemedy(t *testing.T) {
	s := newFixture(t)
	l := s.open()
	lease := s.lock(l, "key")
	s.exec("CREATE TABLE big (filler LONGTEXT)")
	s.exec("INSERT INTO big VALUES (REPEAT('x', 1000000))")

	// The dump keeps its locks for as long as nobody reads its output.
	host, port, _ := strings.Cut(s.server.Addr, ":")
	dump := exec.CommandContext(s.ctx, "mariadb-dump", "--no-defaults", "--no-tablespaces", "-h", host, "-P", port, "-u", s.spec.User, s.spec.Database)
	dump.Env = append(dump.Environ(), "MYSQL_PWD="+s.spec.Password)
	output, err := dump.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, dump.Start())
	assert.ErrorContains(t, s.awaitLoss(lease), "mysqldump, give it --single-transaction")
	require.NoError(t, output.Close())
	assert.Error(t, dump.Wait(), "its output was closed")
	s.lock(l, "other")
}

func TestServerWithoutJSONTableIsRefused(t *testing.T) {
	s := newFixture(t)
	_, err := s.tryOpen(gormlock.New(s.tapped(func(st *statement) {
		st.text = strings.ReplaceAll(st.text, "JSON_TABLE(", "UNKNOWN_WORD(") // a syntax error, as on MySQL 5.7
	})))
	assert.ErrorIs(t, err, locker.ErrRefused)
	assert.ErrorContains(t, err, "needs MySQL 8.0")
	assert.Empty(t, s.tables())
}
