package zklock

import (
	"errors"
	"log/slog"
	"net"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/locker"
)

// If such calls hung, no caller would be left to notice the expiry and start a new session.
func TestCallThatIsQueuedAsTheSessionExpiresFails(t *testing.T) {
	dialling, expired := make(chan struct{}, 1), make(chan struct{})
	addrs := []string{"127.0.0.1:2181"}
	store := New(addrs, WithDialer(func(string, string, time.Duration) (net.Conn, error) {
		dialling <- struct{}{}
		<-expired
		return nil, errors.New("nothing is dialled")
	}))
	cfg := locker.SessionConfig{TTL: locker.DefaultTTL, Timeout: time.Second, Logger: slog.New(slog.DiscardHandler)}
	z, err := newZKSession(store, addrs, cfg, func(*zkSession, zk.Event) {})
	require.NoError(t, err)
	defer z.close()
	<-dialling
	z.recordState(zk.Event{Type: zk.EventSession, State: zk.StateExpired})
	close(expired)

	failed := make(chan error, 1)
	go func() {
		_, _, err := z.conn.Exists("/")
		failed <- err
	}()
	select {
	case err := <-failed:
		require.Error(t, err)
	case <-time.After(locker.DefaultTTL):
		require.Fail(t, "the call hangs")
	}
}
