package zklock

import (
	"encoding/binary"
	"io"
	"net"
	"time"

	"github.com/go-zookeeper/zk"
)

// redialAfter is the pause once every server has been tried. The client's own,
// a second, would use up much of the outage that a lease can survive.
const redialAfter = 100 * time.Millisecond

// Init, Len, Next and Connected make a zkSession a [zk.HostProvider].
func (z *zkSession) Init([]string) error { return nil }
func (z *zkSession) Len() int            { return len(z.addrs) }
func (z *zkSession) Connected()          {}

// Next sets retryStart when the client is to fail its unsent calls, or to stop:
// it does either only then, and pauses for a second.
func (z *zkSession) Next() (server string, retryStart bool) {
	z.mu.Lock()
	defer z.mu.Unlock()
	select {
	case <-z.closed:
		retryStart = true
	default:
		retryStart, z.failUnsent = z.failUnsent || z.expired, false
	}
	z.next++
	return z.addrs[z.next%len(z.addrs)], retryStart
}

func (z *zkSession) dial(network, address string, timeout time.Duration) (net.Conn, error) {
	z.mu.Lock()
	z.closeSocketLocked() // the client leaves it open after an expiry
	if z.granted == 0 {   // no lease is at stake yet, and a first TLS handshake can be slow
		timeout = handshakeTimeout
	}
	expired, triedAll := z.expired, z.failures > 0 && z.failures%len(z.addrs) == 0
	z.mu.Unlock()
	if expired {
		return nil, zk.ErrSessionExpired
	}
	if triedAll {
		select {
		case <-time.After(redialAfter):
		case <-z.closed:
			return nil, zk.ErrClosing
		}
	}

	socket, err := z.store.dialer(network, address, timeout)
	z.mu.Lock()
	defer z.mu.Unlock()
	if err != nil {
		z.failures, z.lastErr = z.failures+1, err
		z.notifyLocked()
		return nil, err
	}
	z.socket = socket
	select {
	case <-z.closed:
		z.closeSocketLocked()
	default:
	}
	if z.checkLapsed(time.Now()) {
		return closingConn{socket, z}, nil
	}
	return &handshake{Conn: socket, session: z, sent: time.Now()}, nil
}

// A handshake is a connection that reads the granted timeout out of the
// server's first reply, for the client has no getter. It also bounds the wait
// for that reply, which the client sets at several session timeouts.
type handshake struct {
	net.Conn
	session *zkSession
	sent    time.Time
	reply   []byte // length, protocol version, timeout in milliseconds, session ID
}

const (
	// handshakeTimeout leaves Open the time to try another server.
	handshakeTimeout = 2 * time.Second
	replyHead        = 20
	maxReplyLen      = 1 << 10
)

// Read refuses a reply in some other protocol. The client would allocate
// whatever length it seems to give, and panic at a timeout of zero.
func (h *handshake) Read(p []byte) (int, error) {
	if len(h.reply) == replyHead {
		return h.Conn.Read(p)
	}
	if err := h.SetReadDeadline(h.sent.Add(handshakeTimeout)); err != nil {
		return 0, err
	}
	n, err := h.Conn.Read(p)
	h.reply = append(h.reply, p[:min(n, replyHead-len(h.reply))]...)
	if len(h.reply) >= 4 {
		if length := binary.BigEndian.Uint32(h.reply); length < replyHead || length > maxReplyLen {
			return 0, zk.ErrUnknown
		}
	}
	if len(h.reply) < replyHead {
		return n, err
	}
	id := binary.BigEndian.Uint64(h.reply[12:])
	if id == 0 { // the session has expired, as the client will see
		return n, err
	}
	timeout := time.Duration(int32(binary.BigEndian.Uint32(h.reply[8:]))) * time.Millisecond
	if timeout <= 0 {
		return 0, zk.ErrUnknown
	}
	h.session.mu.Lock()
	defer h.session.mu.Unlock()
	if h.session.id != 0 && id != h.session.id { // ClickHouse Keeper starts a new session where ZooKeeper resumes one
		h.session.expired = true
		return 0, zk.ErrSessionExpired
	}
	h.session.id = id
	h.session.noteHandshake(timeout, h.sent)
	return n, err
}

// A closingConn is the connection of a lapsed session. It follows the request to
// resume the session with one to close it, which frees its keys at once. The
// client would wait for the reply first, and if replies are being lost, each
// attempt would only renew the session.
type closingConn struct {
	net.Conn
	session *zkSession
}

// closeSession is a whole request: its length, its number and operation -11.
const closeSession = "\x00\x00\x00\x08" + "\x00\x00\x00\x01" + "\xff\xff\xff\xf5"

func (c closingConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	if err == nil {
		_, err = io.WriteString(c.Conn, closeSession)
	}
	return n, err
}

// Read waits for the server to hang up, and gives the client nothing.
func (c closingConn) Read([]byte) (int, error) {
	if err := c.SetReadDeadline(time.Now().Add(handshakeTimeout)); err != nil {
		return 0, err
	}
	if answered, _ := io.Copy(io.Discard, c.Conn); answered > 0 { // a server without a quorum says nothing
		c.session.mu.Lock()
		defer c.session.mu.Unlock()
		c.session.expired = true
	}
	return 0, io.EOF
}
