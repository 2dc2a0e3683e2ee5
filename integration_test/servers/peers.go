package servers

import (
	"fmt"
	"net"
	"sync"
)

// peerNetwork carries all traffic between the nodes of one set-up, with a link for each caller and port, so that
// a node can be cut off from the others. Nodes are numbered from 0.
type peerNetwork struct {
	tb    TB
	edges []edge // complete before any node starts

	mu       sync.Mutex
	isolated map[int]bool
}

type edge struct {
	from, to int
	link     *link
}

func newPeerNetwork(tb TB) *peerNetwork { return &peerNetwork{tb: tb, isolated: map[int]bool{}} }

// nodeHost is a loopback address that stands for one node. Clients call from 127.0.0.1, which is no node's.
func nodeHost(node int) string { return fmt.Sprint("127.0.0.", 10+node) }

func (m *peerNetwork) newLink(upstream port) *link {
	l := newLink(upstream.addr())
	m.tb.Cleanup(l.close)
	return l
}

// connect returns a link for calls from one node to a port of another.
func (m *peerNetwork) connect(from, to int, upstream port) *link {
	l := m.newLink(upstream)
	m.edges = append(m.edges, edge{from, to, l})
	return l
}

// listen must be called after admit's links were made, so that it is shut before they are closed.
func (m *peerNetwork) listen(addr string, admit func(*net.TCPConn)) {
	m.tb.Helper()
	d := &reopenableListener{addr: addr, admit: admit}
	must(m.tb, "listen between nodes", d.open())
	m.tb.Cleanup(d.shut)
}

// sharedPort returns one port that leads to a port of node, for clients and for all the nodes. Each of those must call
// from its nodeHost.
func (m *peerNetwork) sharedPort(node, nodes int, upstream port) port {
	m.tb.Helper()
	sharedPort, clients, peers := reservePort(m.tb), m.newLink(upstream), map[string]*link{}
	for from := range nodes {
		if from != node {
			peers[nodeHost(from)] = m.connect(from, node, upstream)
		}
	}
	m.listen(sharedPort.addr(), func(conn *net.TCPConn) {
		if peer := peers[conn.RemoteAddr().(*net.TCPAddr).IP.String()]; peer != nil {
			peer.forward(conn)
		} else {
			clients.forward(conn)
		}
	})
	return sharedPort
}

func (m *peerNetwork) setIsolated(node int, isolated bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.isolated[node] = isolated
	for _, e := range m.edges {
		e.link.set(Both, fault{drop: m.isolated[e.from] || m.isolated[e.to]})
	}
}

func (m *peerNetwork) isIsolated(node int) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.isolated[node]
}

// Traffic counts what has passed between the nodes, leaving out clients.
func (m *peerNetwork) Traffic() Traffic {
	var t Traffic
	for _, e := range m.edges {
		e.link.addTraffic(&t)
	}
	return t
}
