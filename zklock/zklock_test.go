package zklock

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/joblock/joblock/locker"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestAddressesAreTakenAsPeopleWriteThem(t *testing.T) {
	addrs, err := addresses([]string{"a:1, b", "::1", "[::1]", "[::1]:2,"})
	require.NoError(t, err)
	assert.Equal(t, []string{"a:1", "b:2181", "[::1]:2181", "[::1]:2181", "[::1]:2"}, addrs)
}

func TestOpenNamesTheMistake(t *testing.T) {
	never := WithDialer(func(string, string, time.Duration) (net.Conn, error) { return nil, errors.New("dialled") })
	for _, c := range []struct {
		store *Store
		want  string
	}{
		{New(nil, never), "servers is empty"},
		{New([]string{" , "}, never), "servers is empty"},
		{New([]string{"zk1:port"}, never), "no valid port"},
		{New([]string{"zk1:2181/jobs"}, never), "give a path to WithRoot"},
		{New([]string{"worker:secret@zk1"}, never), "a password to WithAuth"},
		{New([]string{"worker:se,cret@zk1"}, never), "a password to WithAuth"},
		{New([]string{"zk1"}, never, WithRoot("jobs")), `WithRoot("jobs")`},
		{New([]string{"zk1"}, never, WithRoot("/")), `WithRoot("/")`},
		{New([]string{"zk1"}, WithDialer(nil)), "the dialer is nil"},
	} {
		_, err := locker.Open(t.Context(), c.store)
		require.ErrorContains(t, err, c.want)
		assert.NotContains(t, err.Error(), "worker:")
	}
}

func TestOpenNamesAHostThatDoesNotResolve(t *testing.T) {
	t.Parallel()
	offline := &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return nil, errors.New("no name server")
	}}
	_, err := locker.Open(t.Context(), New([]string{"zk1.invalid"}, WithDialer(func(network, addr string, timeout time.Duration) (net.Conn, error) {
		return (&net.Dialer{Resolver: offline, Timeout: timeout}).Dial(network, addr)
	})))
	assert.ErrorContains(t, err, "lookup zk1.invalid")
}

// listen serves each connection with talk, and then waits for the client to hang up.
func listen(t *testing.T, talk func(net.Conn)) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	var serving sync.WaitGroup
	serving.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			serving.Go(func() {
				talk(conn)
				_, _ = io.Copy(io.Discard, conn)
				_ = conn.Close()
			})
		}
	})
	t.Cleanup(func() {
		assert.NoError(t, listener.Close())
		serving.Wait()
	})
	return listener.Addr().String()
}

func TestOpenNamesAServerThatIsNotZooKeeper(t *testing.T) {
	t.Parallel()
	say := func(reply string) func(net.Conn) {
		return func(conn net.Conn) { _, _ = io.WriteString(conn, reply) }
	}
	for name, talk := range map[string]func(net.Conn){
		"silent":   say(""),
		"HTTP":     say("HTTP/1.1 400 Bad Request\r\n\r\n"),
		"empty":    say("\x00\x00\x00\x00"),
		"echo":     func(conn net.Conn) { _, _ = io.Copy(conn, conn) },
		"hangs up": func(conn net.Conn) { _ = conn.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			addr := listen(t, talk)
			_, err := locker.Open(t.Context(), New([]string{addr}))
			assert.ErrorContains(t, err, addr+" gave no session")
		})
	}
}
