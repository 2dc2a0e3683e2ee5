package zktest

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/integration_test/setups"
	"github.com/joblock/joblock/locker"
)

type ensemble struct {
	*servers.Ensemble
	tick tick
}

// The faults take turns on an ensemble, which is costly to start.
func TestEnsembleNeverHasTwoHolders(t *testing.T) {
	ensembles := startAtEachTick(func(tk tick) ensemble { return ensemble{servers.StartEnsemble(&scope, tk.options()), tk} })
	for _, e := range ensembles {
		for _, z := range e.Nodes { // a JVM's first session loads classes for longer than Open waits on a busy machine
			openTree(t, setups.OfZooKeeper(z).Fresh()).create("", "", zk.FlagEphemeral)
		}
	}
	require.True(t, t.Run("full session ends", ensembles[fastTick].endFullSession))
	atEachTick(t, func(t *testing.T, tk tick) {
		e := ensembles[tk]
		_ = t.Run("follower cut off", e.cutFollower) &&
			t.Run("leader cut off", e.cutLeader) &&
			t.Run("leader dies", e.killLeader)
	})
}

func (e ensemble) others(z *servers.ZooKeeper) []*servers.ZooKeeper {
	return slices.DeleteFunc(slices.Clone(e.Nodes), func(other *servers.ZooKeeper) bool { return other == z })
}

// sides returns one fresh root, as reached through z alone and through the others.
func (e ensemble) sides(z *servers.ZooKeeper) (alone, rest setups.Spec) {
	alone, rest = setups.OfZooKeeper(z).Fresh(), setups.OfZooKeeper(e.others(z)...)
	rest.Namespace = alone.Namespace
	return alone, rest
}

// openAt returns a Locker that knows every server and is connected to z.
func (e ensemble) openAt(t *testing.T, z *servers.ZooKeeper, spec setups.Spec) *locker.Locker {
	network := servers.NewNetwork(t)
	for _, other := range e.others(z) {
		network.To(other.Addr).Refuse()
	}
	defer network.Heal()
	spec.Addrs = e.Addrs()
	return open(t, spec.Through(network))
}

// A holder that can reach another server keeps its key meanwhile.
func (e ensemble) cutFollower(t *testing.T) {
	follower := e.others(e.Leader())[0]
	_, rest := e.sides(follower)
	roaming := holdAndWait(t, e.openAt(t, follower, rest), open(t, rest), "roaming")
	e.cut(t, follower, e.tick.shortestSession, locker.DefaultTTL)
	roaming.requireSurvived(t)
}

func (e ensemble) cutLeader(t *testing.T) {
	leader := e.Leader()
	e.cut(t, leader, e.tick.shortestSession)
	assert.NotSame(t, leader, e.Leader())
}

// cut isolates z, with holders that can reach no other server.
func (e ensemble) cut(t *testing.T, z *servers.ZooKeeper, ttls ...time.Duration) {
	alone, rest := e.sides(z)
	waiter := open(t, rest)
	var pairs []holderAndWaiter
	for i, ttl := range slices.Repeat(ttls, 2) {
		pairs = append(pairs, holdAndWait(t, open(t, alone, locker.WithTTL(ttl)), waiter, fmt.Sprint("key", i)))
	}
	time.Sleep(2 * time.Second) // until the leases rest on heartbeats, not on the handshake
	questions := staleQuestions(t, alone, waiter)
	for _, c := range pairs {
		require.NoError(t, c.lease.Err())
	}

	e.Isolate(z)
	fault := time.Now()
	var asking sync.WaitGroup
	for name, ask := range questions {
		asking.Go(func() { assert.Error(t, ask(), "a server without a majority was believed about %s", name) })
	}
	asking.Wait()
	for _, c := range pairs {
		c.requireToldFirst(t, fault)
	}
	assert.Positive(t, e.Traffic().Swallowed)

	e.Heal(z)
	e.WaitHealthy()
	for _, c := range pairs {
		requireWorks(t, c.holder)
	}
}

// staleQuestions returns calls that a server could answer from its own copy of
// the data. Each has its own session, or it would queue behind another's write.
func staleQuestions(t *testing.T, spec setups.Spec, operator *locker.Locker) map[string]func() error {
	ctx := boundedContext(t)
	renewal := func(key string, damage func(), lost, revoked []locker.ClaimID) func() error {
		s := openSession(t, spec.Store(t))
		claims := []locker.Claim{try(t, s, locker.Claim{ID: 1, Key: key, Limit: 1}, locker.Held)}
		damage()
		renewal, err := s.Renew(ctx, claims)
		require.NoError(t, err)
		require.Equal(t, lost, renewal.Lost)
		require.Equal(t, revoked, renewal.Revoked)
		return func() error {
			_, err := s.Renew(ctx, claims)
			return err
		}
	}
	trier, lister := openSession(t, spec.Store(t)), openSession(t, spec.Store(t))
	try(t, lister, locker.Claim{ID: 1, Key: "busy", Limit: 1}, locker.Held)
	try(t, trier, locker.Claim{ID: 1, Key: "busy", Limit: 1, Queue: true}, locker.Waiting)
	return map[string]func() error{
		"a check refused with BadVersion": renewal("revoked", func() { require.NoError(t, operator.Revoke(ctx, "revoked")) }, nil, []locker.ClaimID{1}),
		"a check refused with NoNode":     renewal("deleted", func() { openTree(t, spec).deleteAll("/locks/deleted") }, []locker.ClaimID{1}, nil),
		"a busy key": func() error {
			_, err := trier.Try(ctx, locker.Claim{ID: 2, Key: "busy", Limit: 1})
			return err
		},
		"the list": func() error {
			_, err := lister.List(ctx, "")
			return err
		},
	}
}

func (e ensemble) killLeader(t *testing.T) {
	leader := e.Leader()
	_, rest := e.sides(leader)
	c := holdAndWait(t, e.openAt(t, leader, rest), open(t, rest), "key")

	leader.Kill()
	fault := time.Now()
	requireWorks(t, c.holder)
	t.Logf("recovered in %v", time.Since(fault))
	c.requireSurvived(t)
}

// The transaction that ends a session lists its nodes, and a follower that
// cannot read it leaves the quorum.
func (e ensemble) endFullSession(t *testing.T) {
	spec := setups.OfZooKeeper(e.Nodes...).Fresh()
	watcher := &tap{pass: func(uint32, []byte) bool { return true }}
	bystander, ctx := openSession(t, watcher.store(spec)), boundedContext(t)

	t.Run("fill", func(t *testing.T) {
		s := openSession(t, spec.Store(t))
		claim := func(i int) locker.Claim { return locker.Claim{ID: locker.ClaimID(i), Key: longKey(i), Limit: 1} }
		try(t, s, claim(1), locker.Held)
		var refused atomic.Int64
		var tries sync.WaitGroup
		for i := 2; i <= 750; i++ {
			tries.Go(func() {
				if _, err := s.Try(ctx, claim(i)); err != nil {
					assert.ErrorContains(t, err, "use shorter keys")
					refused.Add(1)
				}
			})
		}
		tries.Wait()
		assert.InDelta(t, 125, refused.Load(), 25)

		require.NoError(t, s.Release(ctx, claim(1)))
		try(t, s, claim(1000), locker.Held)
	})
	try(t, bystander, locker.Claim{ID: 1, Key: longKey(1000), Limit: 1}, locker.Held)
	assert.EqualValues(t, 1, watcher.dials.Load(), "the ensemble dropped its clients")
}
