package servers

import (
	"encoding/binary"
	"io"
	"net"
)

// socksArgs opens a SOCKS 4 proxy through which a Java process reaches the given loopback ports and nothing else,
// and returns the arguments that make it do so.
func (m *peerNetwork) socksArgs(byPort map[int]*link) []string {
	m.tb.Helper()
	listen := reservePort(m.tb)
	m.listen(listen.addr(), func(conn *net.TCPConn) {
		wanted, err := acceptSOCKS(conn)
		if err != nil || byPort[wanted] == nil {
			abort(conn)
			return
		}
		byPort[wanted].forward(conn)
	})
	// The empty list of exceptions replaces Java's default one, which has all of loopback.
	return []string{"-DsocksProxyVersion=4", "-DsocksProxyHost=" + loopback, "-DsocksProxyPort=" + listen.String(), "-DsocksNonProxyHosts="}
}

// acceptSOCKS grants a request to connect, and returns the port asked for.
func acceptSOCKS(conn net.Conn) (int, error) {
	var request struct {
		Version, Command byte
		Port             uint16
		IP               [4]byte
	}
	err := binary.Read(conn, binary.BigEndian, &request)
	for user := []byte{1}; err == nil && user[0] != 0; {
		_, err = io.ReadFull(conn, user)
	}
	if err == nil {
		const granted = 0x5a
		_, err = conn.Write([]byte{0, granted, 0, 0, 0, 0, 0, 0})
	}
	return int(request.Port), err
}
