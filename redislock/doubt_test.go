package redislock

import (
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/locker"
)

func TestTermInDoubtCountsFromTheConfirmation(t *testing.T) {
	d := &doubt{mu: new(sync.Mutex), confirmedAt: time.Now().Add(-time.Second)}
	term := locker.Term{Until: time.Now().Add(locker.DefaultTTL), TTL: locker.DefaultTTL}
	require.NoError(t, d.limit(&term))
	assert.Equal(t, d.confirmedAt.Add(locker.DefaultTTL), term.Until)
}

func TestOwnWaitIsNoStall(t *testing.T) {
	s := &session{store: &Store{}}
	s.view.serverState, s.view.lastReply = serverState{epoch: 1, acksNeeded: 1}, time.Now().Add(-stallAfter)
	assert.Nil(t, s.updateView(&reply{serverState: serverState{epoch: 1}}, 2*time.Second, true))
}
