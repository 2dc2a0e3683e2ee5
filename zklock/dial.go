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

// Init, Len, Next and Connected make a link a [zk.HostProvider].
func (l *link) Init([]string) error { return nil }
func (l *link) Len() int            { return len(l.addrs) }
func (l *link) Connected()          {}

// Next sets retryStart when the client is to fail its unsent calls, or to stop:
// it does either only then.
func (l *link) Next() (server string, retryStart bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	select {
	case <-l.closed:
		retryStart = true
	default:
		retryStart, l.flush = l.flush, false
	}
	l.next++
	return l.addrs[l.next%len(l.addrs)], retryStart
}

func (l *link) dial(network, address string, timeout time.Duration) (net.Conn, error) {
	l.mu.Lock()
	l.hangUp()          // the client leaves it open after an expiry
	if l.granted == 0 { // no lease is at stake yet, and a first TLS handshake can be slow
		timeout = handshakeTimeout
	}
	expired, tired := l.expired, l.failures > 0 && l.failures%len(l.addrs) == 0
	l.mu.Unlock()
	if expired {
		<-l.closed
		return nil, zk.ErrSessionExpired
	}
	if tired {
		select {
		case <-time.After(redialAfter):
		case <-l.closed:
			return nil, zk.ErrClosing
		}
	}

	socket, err := l.store.dialer(network, address, timeout)
	l.mu.Lock()
	defer l.mu.Unlock()
	if err != nil {
		l.failures, l.lastErr = l.failures+1, err
		l.announce()
		return nil, err
	}
	l.socket = socket
	select {
	case <-l.closed:
		l.hangUp()
	default:
	}
	if l.lapse(time.Now()) {
		return farewell{socket, l}, nil
	}
	return &handshake{Conn: socket, link: l, sent: time.Now()}, nil
}

// A handshake is a connection that reads the granted timeout out of the
// server's first reply, for the client has no getter. It also bounds the wait
// for that reply, which the client sets at several session timeouts.
type handshake struct {
	net.Conn
	link  *link
	sent  time.Time
	reply []byte // length, protocol version, timeout in milliseconds, session ID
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
	if len(h.reply) < replyHead || binary.BigEndian.Uint64(h.reply[12:]) == 0 { // no session: it has expired
		return n, err
	}
	timeout := time.Duration(int32(binary.BigEndian.Uint32(h.reply[8:]))) * time.Millisecond
	if timeout <= 0 {
		return 0, zk.ErrUnknown
	}
	h.link.mu.Lock()
	defer h.link.mu.Unlock()
	h.link.grant(timeout, h.sent)
	return n, err
}

// A farewell is the connection of a lapsed session. It follows the request to
// resume the session with one to close it, which frees its keys at once. The
// client would wait for the reply first, and if replies are being lost, each
// attempt would only renew the session.
type farewell struct {
	net.Conn
	link *link
}

// closeSession is a whole request: its length, its number and operation -11.
const closeSession = "\x00\x00\x00\x08" + "\x00\x00\x00\x01" + "\xff\xff\xff\xf5"

func (f farewell) Write(p []byte) (int, error) {
	n, err := f.Conn.Write(p)
	if err == nil {
		_, err = io.WriteString(f.Conn, closeSession)
	}
	return n, err
}

// Read waits for the server to hang up, and gives the client nothing.
func (f farewell) Read([]byte) (int, error) {
	if err := f.SetReadDeadline(time.Now().Add(handshakeTimeout)); err != nil {
		return 0, err
	}
	if answered, _ := io.Copy(io.Discard, f.Conn); answered > 0 { // a server without a quorum says nothing
		f.link.mu.Lock()
		defer f.link.mu.Unlock()
		f.link.expired = true
	}
	return 0, io.EOF
}
