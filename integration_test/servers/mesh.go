package servers

import (
	"fmt"
	"net"
	"sync"
)

// mesh carries all traffic between the nodes of one set-up, with a link for each caller and port, so that
// a node can be cut off from the others. Nodes are numbered from 0.
type mesh struct {
	tb    TB
	edges []edge // complete before any node starts

	mu       sync.Mutex
	isolated map[int]bool
}

type edge struct {
	from, to int
	link     *link
}

func newMesh(tb TB) *mesh { return &mesh{tb: tb, isolated: map[int]bool{}} }

// nodeHost is a loopback address that stands for one node. Clients call from 127.0.0.1, which is no node's.
func nodeHost(node int) string { return fmt.Sprint("127.0.0.", 10+node) }

func (m *mesh) newLink(upstream port) *link {
	l := newLink(upstream.addr())
	m.tb.Cleanup(l.close)
	return l
}

// connect returns a link for calls from one node to a port of another.
func (m *mesh) connect(from, to int, upstream port) *link {
	l := m.newLink(upstream)
	m.edges = append(m.edges, edge{from, to, l})
	return l
}

// listen must be called after admit's links were made, so that it is shut before they are closed.
func (m *mesh) listen(addr string, admit func(*net.TCPConn)) {
	m.tb.Helper()
	d := &door{addr: addr, admit: admit}
	must(m.tb, "listen between nodes", d.open())
	m.tb.Cleanup(d.shut)
}

// front returns one port that leads to a port of node, for clients and for all the nodes. Each of those must call
// from its nodeHost.
func (m *mesh) front(node, nodes int, upstream port) port {
	m.tb.Helper()
	front, clients, peers := reservePort(m.tb), m.newLink(upstream), map[string]*link{}
	for from := range nodes {
		if from != node {
			peers[nodeHost(from)] = m.connect(from, node, upstream)
		}
	}
	m.listen(front.addr(), func(conn *net.TCPConn) {
		if peer := peers[conn.RemoteAddr().(*net.TCPAddr).IP.String()]; peer != nil {
			peer.carry(conn)
		} else {
			clients.carry(conn)
		}
	})
	return front
}

func (m *mesh) setIsolated(node int, isolated bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.isolated[node] = isolated
	for _, e := range m.edges {
		e.link.set(Both, fault{drop: m.isolated[e.from] || m.isolated[e.to]})
	}
}

func (m *mesh) isIsolated(node int) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.isolated[node]
}

// Traffic counts what has passed between the nodes, leaving out clients.
func (m *mesh) Traffic() Traffic {
	var t Traffic
	for _, e := range m.edges {
		e.link.addTraffic(&t)
	}
	return t
}
