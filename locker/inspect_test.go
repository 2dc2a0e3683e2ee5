package locker_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/locker"
)

func TestListDescribesHoldersInOrder(t *testing.T) {
	inFleet(t, func(f *fleet) {
		p, limit := f.start(locker.WithHolder("worker-1")), locker.Limit(2)
		began := time.Now()
		later, err := p.Lock(f.ctx, key+"/later")
		require.NoError(f, err)
		_, err = p.Lock(f.ctx, "other")
		require.NoError(f, err)
		first := f.lock(p, limit)
		pass(ttl)
		second := f.lock(p, limit)
		for _, waiter := range []*process{f.a, f.a, f.b} {
			f.do(waiter, nothing, limit)
		}
		require.NoError(f, f.a.Revoke(f.ctx, later.Key()))

		infos, err := f.a.List(f.ctx, key)
		require.NoError(f, err)
		assert.Equal(f, []locker.Info{
			{Key: key, Holder: "worker-1", Since: began, Fence: first.Fence(), Limit: 2, Waiting: 2},
			{Key: key, Holder: "worker-1", Since: began.Add(ttl), Fence: second.Fence(), Limit: 2, Waiting: 2},
			{Key: later.Key(), Holder: "worker-1", Since: began, Fence: later.Fence(), Limit: 1, Revoked: true},
		}, infos)
	})
}

func TestOperatorsCallsReturnTheStoresError(t *testing.T) {
	inFleet(t, func(f *fleet) {
		f.a.link.fail(lostRequest)
		_, err := f.a.List(f.ctx, "")
		assert.ErrorIs(f, err, errDown)
		_, err = f.a.LastTick(f.ctx, key)
		assert.ErrorIs(f, err, errDown)
		assert.ErrorIs(f, f.a.Revoke(f.ctx, key), errDown)
	})
}

func TestCheckTimesEachStep(t *testing.T) {
	inFleet(t, func(f *fleet) {
		f.a.link.failNext(opTry, slowReply(1*time.Millisecond))
		f.a.link.failNext(opRenew, slowReply(2*time.Millisecond))
		f.a.link.failNext(opRelease, slowReply(3*time.Millisecond))
		health, err := f.a.Check(f.ctx)
		require.NoError(f, err)
		assert.Equal(f, 1*time.Millisecond, health.Take)
		assert.Equal(f, 2*time.Millisecond, health.Renew)
		assert.Equal(f, 3*time.Millisecond, health.Release)
		require.Len(f, health.Weaknesses, 1)
		assert.Contains(f, health.Weaknesses[0], "memory")
	})
}

func TestCheckFailsIfAnyStepDoes(t *testing.T) {
	eachInFleet(t, map[string]op{"take": opTry, "renew": opRenew, "release": opRelease, "settings": opOperate}, func(f *fleet, step op) {
		f.a.link.fail(lostRequest, step)
		_, err := f.a.Check(f.ctx)
		assert.ErrorIs(f, err, errDown)
	})
}
