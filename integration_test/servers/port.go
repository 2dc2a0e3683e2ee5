package servers

import (
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
)

const (
	loopback = "127.0.0.1"
	// Ports lie below the range from which Linux (32768 up) and macOS (49152 up) give outgoing connections theirs,
	// so none can take the port of a server that is restarting.
	firstPort, lastPort = 20000, 32767
)

// port is a TCP port that no other user of this package, in any process, picks until it is released.
// The claim is a UDP socket on the same number: it leaves the TCP port free, and dies with its process.
type port struct {
	number int
	claim  net.PacketConn
}

func claimPort() (port, error) {
	var err error
	for range 1000 {
		p := port{number: firstPort + rand.IntN(lastPort-firstPort+1)}
		if p.claim, err = net.ListenPacket("udp4", p.addr()); err != nil {
			continue
		}
		var probe net.Listener
		if probe, err = net.Listen("tcp4", p.addr()); err == nil {
			_ = probe.Close()
			return p, nil
		}
		p.release()
	}
	return port{}, fmt.Errorf("no free port from %d to %d: %w", firstPort, lastPort, err)
}

func reservePort(tb TB) port {
	tb.Helper()
	p, err := claimPort()
	must(tb, "reserve a port", err)
	tb.Cleanup(p.release)
	return p
}

func (p port) release()       { _ = p.claim.Close() }
func (p port) String() string { return strconv.Itoa(p.number) }
func (p port) addr() string   { return net.JoinHostPort(loopback, p.String()) }
