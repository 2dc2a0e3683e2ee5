package mysqltest

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"strings"
	"sync"

	"github.com/stretchr/testify/assert"
	"gorm.io/gorm"
)

// A statement is on its way to the server. A tap may change its text.
type statement struct {
	text       string
	tappedConn *tappedConn
}

// A tappedConn is a connection that shows each statement to a tap.
type tappedConn struct {
	net.Conn
	tap      func(*statement)
	isCutOff bool
}

// tapped returns a pool whose statements pass through tap, on the sender's goroutine.
func (s *fixture) tapped(tap func(*statement)) *gorm.DB {
	cfg := s.config()
	cfg.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return &tappedConn{Conn: conn, tap: tap}, nil
	}
	return s.connect(cfg)
}

// The driver writes a packet at a time: three bytes of length, a sequence
// number that is 0 for a command, the command and its text.
const comQuery = 3

func (st *statement) packet() []byte {
	return append(append(binary.LittleEndian.AppendUint32(nil, uint32(len(st.text)+1)), comQuery), st.text...)
}

func (w *tappedConn) Write(packet []byte) (int, error) {
	sent := packet
	if len(packet) > 4 && packet[3] == 0 && packet[4] == comQuery {
		st := &statement{text: string(packet[5:]), tappedConn: w}
		w.tap(st)
		sent = st.packet()
	}
	if w.isCutOff {
		return len(packet), nil
	}
	_, err := w.Conn.Write(sent)
	return len(packet), err
}

func (st *statement) is(prefix string) bool { return strings.HasPrefix(st.text, prefix) }

// cutOff makes the client see its connection break, while the server sees
// nothing. The statement arrives when land is called, which waits until it has
// been applied. The server keeps the connection until the test ends.
func (s *fixture) cutOff(st *statement) (land func()) {
	server := st.tappedConn.Conn
	s.Cleanup(func() { _ = server.Close() })
	broken, peer := net.Pipe()
	_ = peer.Close()
	st.tappedConn.Conn, st.tappedConn.isCutOff = broken, true
	return func() {
		_, err := server.Write(st.packet())
		assert.NoError(s, err)
		reply := make([]byte, 5)
		_, err = io.ReadFull(server, reply)
		assert.NoError(s, err)
		assert.Zero(s, reply[4], "the reply must be an OK packet")
	}
}

// onFirst is a tap that acts on the first statement with this prefix.
func onFirst(prefix string, act func(*statement)) func(*statement) {
	var once sync.Once
	return func(st *statement) {
		if st.is(prefix) {
			once.Do(func() { act(st) })
		}
	}
}

// How the statements on the lock table begin.
const (
	joining  = "INSERT INTO `joblock` (lock_key,claim,fence,max_holders,holder,since,expires) VALUES (X"
	renewing = "UPDATE JSON_TABLE(" // a claim and its key's own row
	leaving  = "DELETE `joblock` "
	reading  = "SELECT lock_key,claim,fence,max_holders,revoked,TIMESTAMPDIFF"
	awaiting = "SELECT IF(GET_LOCK("
)
