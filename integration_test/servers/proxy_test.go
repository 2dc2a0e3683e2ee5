package servers_test

import (
	"context"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/joblock/joblock/integration_test/servers"
)

// manualListener is a listener whose connections a test handles itself, so that it sees both ends.
type manualListener struct {
	t        *testing.T
	listener *net.TCPListener
	addr     string
}

func newManualListener(t *testing.T) manualListener {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	return manualListener{t, closeAtEnd(t, listener), listener.Addr().String()}
}

func (w manualListener) accept() net.Conn {
	require.NoError(w.t, w.listener.SetDeadline(time.Now().Add(10*time.Second)))
	conn, err := w.listener.Accept()
	require.NoError(w.t, err)
	return closeAtEnd(w.t, conn)
}

func dial(t *testing.T, addr string) net.Conn {
	conn, err := net.Dial("tcp", addr)
	require.NoError(t, err)
	return closeAtEnd(t, conn)
}

func connectThroughProxy(t *testing.T) (p *servers.Proxy, w manualListener, client, server net.Conn) {
	w = newManualListener(t)
	p = servers.NewProxy(t, w.addr)
	client = dial(t, p.Addr)
	return p, w, client, w.accept()
}

func send(t *testing.T, conn net.Conn, text string) {
	t.Helper()
	_, err := io.WriteString(conn, text)
	require.NoError(t, err)
}

func read(conn net.Conn, size int, within time.Duration) (string, error) {
	_ = conn.SetReadDeadline(time.Now().Add(within))
	buffer := make([]byte, size)
	n, err := io.ReadFull(conn, buffer)
	return string(buffer[:n]), err
}

func receives(t *testing.T, conn net.Conn, want string) {
	t.Helper()
	got, err := read(conn, len(want), 10*time.Second)
	require.NoError(t, err)
	require.Equal(t, want, got)
}

func endsWith(t *testing.T, conn net.Conn, want error) {
	t.Helper()
	_, err := read(conn, 1, 10*time.Second)
	require.ErrorIs(t, err, want)
}

func hearsNothing(t *testing.T, conn net.Conn) {
	t.Helper()
	_, err := read(conn, 1, 50*time.Millisecond)
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
}

func trafficBecomes(t *testing.T, f *servers.Faults, want servers.Traffic) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) { assert.Equal(c, want, f.Traffic()) }, 10*time.Second, time.Millisecond)
}

func TestBlackHoleResetsOnlyConnectionsThatLostBytes(t *testing.T) {
	p, w, client, server := connectThroughProxy(t)
	idleClient, idleServer := dial(t, p.Addr), w.accept()
	p.BlackHole(servers.Replies)
	send(t, client, "ask")
	receives(t, server, "ask")
	send(t, server, "answer")
	hearsNothing(t, client)
	trafficBecomes(t, &p.Faults, servers.Traffic{Open: 2, Carried: 3, Swallowed: 6})

	p.Heal()
	endsWith(t, client, syscall.ECONNRESET)
	endsWith(t, server, syscall.ECONNRESET)
	send(t, idleServer, "hi")
	receives(t, idleClient, "hi")
	trafficBecomes(t, &p.Faults, servers.Traffic{Open: 1, Carried: 5, Swallowed: 6})
}

func TestBlackHoleHidesHangUpsAndNewConnections(t *testing.T) {
	p, w, client, server := connectThroughProxy(t)
	p.BlackHole(servers.Both)
	require.NoError(t, client.Close())
	late := dial(t, p.Addr)
	hearsNothing(t, server)
	require.NoError(t, w.listener.SetDeadline(time.Now().Add(50*time.Millisecond)))
	_, err := w.listener.Accept()
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)

	p.Heal()
	endsWith(t, server, io.EOF)
	send(t, w.accept(), "hello")
	receives(t, late, "hello")
}

func TestHoldDeliversLateEvenAfterAHangUp(t *testing.T) {
	p, _, client, server := connectThroughProxy(t)
	p.Hold(servers.Requests)
	send(t, client, "one")
	send(t, client, "two")
	require.NoError(t, client.Close())
	hearsNothing(t, server)
	trafficBecomes(t, &p.Faults, servers.Traffic{Open: 1, Held: 6})

	p.Heal()
	receives(t, server, "onetwo")
	endsWith(t, server, io.EOF)
	require.NoError(t, server.Close())
	trafficBecomes(t, &p.Faults, servers.Traffic{Carried: 6})
}

func TestDelayDeliversAfterItsTime(t *testing.T) {
	p, _, client, server := connectThroughProxy(t)
	p.Delay(servers.Requests, 100*time.Millisecond)
	p.Delay(servers.Replies, time.Hour)
	sent := time.Now()
	send(t, client, "ask")
	receives(t, server, "ask")
	require.GreaterOrEqual(t, time.Since(sent), 100*time.Millisecond)
	send(t, server, "answer")
	hearsNothing(t, client)
	p.Heal()
	receives(t, client, "answer")
}

func TestRefuseLastsUntilHealAndResetDoesNot(t *testing.T) {
	p, w, client, _ := connectThroughProxy(t)
	p.ResetConnections()
	endsWith(t, client, syscall.ECONNRESET)
	client, server := dial(t, p.Addr), w.accept()
	send(t, client, "through") // until then the proxy may still be dialling, and would only give that up
	receives(t, server, "through")

	p.Refuse()
	endsWith(t, client, syscall.ECONNRESET)
	endsWith(t, server, syscall.ECONNRESET)
	_, err := net.Dial("tcp", p.Addr)
	require.ErrorIs(t, err, syscall.ECONNREFUSED)

	p.Heal()
	send(t, dial(t, p.Addr), "back")
	receives(t, w.accept(), "back")
}

func TestProxyLeavesNoGoroutineHoweverBusy(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	var scope servers.Scope
	w := newManualListener(t)
	p := servers.NewProxy(&scope, w.addr)
	var writers sync.WaitGroup
	for range 4 {
		for _, conn := range []net.Conn{dial(t, p.Addr), w.accept()} {
			writers.Go(func() {
				for err := error(nil); err == nil; {
					_, err = conn.Write(make([]byte, 1<<16))
				}
			})
		}
	}
	require.Eventually(t, func() bool { return p.Traffic().Carried > 1<<20 }, 10*time.Second, time.Millisecond)
	scope.Close()
	writers.Wait()
}

func TestNetworkFaultsReachAddressesNotDialledYet(t *testing.T) {
	n, a, b := servers.NewNetwork(t), newManualListener(t), newManualListener(t)
	connect := func(dial func(context.Context, string, string) (net.Conn, error), w manualListener) net.Conn {
		conn, err := dial(t.Context(), "tcp", w.addr)
		require.NoError(t, err)
		return closeAtEnd(t, conn)
	}
	n.Hold(servers.Replies)
	toA, toB := connect(n.Dial, a), connect(servers.DialThrough(n.URL), b)
	send(t, a.accept(), "a")
	send(t, b.accept(), "b")
	trafficBecomes(t, &n.Faults, servers.Traffic{Open: 2, Held: 2})

	n.To(b.addr).Heal()
	receives(t, toB, "b")
	hearsNothing(t, toA)

	n.Refuse()
	_, err := n.Dial(t.Context(), "tcp", newManualListener(t).addr)
	require.ErrorIs(t, err, syscall.ECONNREFUSED)
	_, err = servers.DialThrough(n.URL)(t.Context(), "tcp", "no address")
	require.ErrorContains(t, err, "not a loopback")
}
