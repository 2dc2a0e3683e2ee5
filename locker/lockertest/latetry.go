package lockertest

import (
	"context"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/locker"
)

// A DialFunc connects as [net.Dialer.DialContext] does.
type DialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

// RunLateTry checks the one property that needs control of the network: a Try
// that reaches the server after the Release of its claim must not leave the
// claim in line. Call it beside [Run] for any store that has a server.
//
// newStore is called once. The store must make all its connections with dial.
func RunLateTry(t *testing.T, newStore func(t *testing.T, dial DialFunc) locker.Store) {
	t.Run("TryThatLandsAfterItsReleaseIsIgnored", func(t *testing.T) {
		network := &delayingNetwork{}
		r := newFixture(t, newStore(t, network.dial))
		s := r.openSession()
		s.release(s.try(r.claim(1, true), locker.Held)) // so that the store has connected

		delayed := network.delayOpenConns()
		deliverAll := func() {
			for _, conn := range delayed {
				conn.deliver()
			}
		}
		defer deliverAll() // also after a failure, to close them
		late := r.claim(2, true)
		ctx, cancel := context.WithTimeout(r.ctx, time.Second)
		defer cancel()
		_, err := s.Try(ctx, late)
		require.Error(r, err, "Try was answered, though its connections were delayed: does the store use dial?")
		require.True(r, slices.ContainsFunc(delayed, (*delayingConn).hasKept), "the Try was never sent")
		r.until("the release to get through on a new connection", func() bool {
			ctx, cancel := context.WithTimeout(r.ctx, lateness)
			defer cancel()
			return s.Release(ctx, late) == nil
		})

		deliverAll()
		r.requireFree(r.open())
	})
}

// A delayingNetwork makes connections whose outgoing bytes can be kept back.
type delayingNetwork struct {
	mu    sync.Mutex
	conns []*delayingConn
}

func (n *delayingNetwork) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.conns = append(n.conns, &delayingConn{Conn: conn})
	return n.conns[len(n.conns)-1], nil
}

// delayOpenConns leaves alone the connections that are made later.
func (n *delayingNetwork) delayOpenConns() []*delayingConn {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, conn := range n.conns {
		conn.mu.Lock()
		conn.delaying = true
		conn.mu.Unlock()
	}
	return n.conns
}

type delayingConn struct {
	net.Conn
	mu       sync.Mutex
	delaying bool
	kept     []byte
}

func (c *delayingConn) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.delaying {
		return c.Conn.Write(p)
	}
	c.kept = append(c.kept, p...)
	return len(p), nil
}

func (c *delayingConn) hasKept() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.kept) > 0
}

// Close of a delayed connection only interrupts its reader. The server learns of
// it after the bytes that came before.
func (c *delayingConn) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.delaying {
		return c.Conn.Close()
	}
	return c.SetReadDeadline(time.Now())
}

// deliver sends what was kept back, gives the server time to act on it, and closes
// the connection.
func (c *delayingConn) deliver() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.kept) > 0 {
		// These fail if the server has dropped the connection, which is one way to ignore a late Try.
		_ = c.SetWriteDeadline(time.Time{})
		_, _ = c.Conn.Write(c.kept)
		time.Sleep(500 * time.Millisecond)
	}
	_ = c.Conn.Close()
	c.delaying, c.kept = false, nil
}
