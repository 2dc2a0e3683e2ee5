package zktest

import (
	"encoding/binary"
	"net"
	"sync/atomic"
	"time"

	"github.com/joblock/joblock/integration_test/setups"
	"github.com/joblock/joblock/zklock"
)

// Operation codes of ZooKeeper's protocol.
const (
	opChildren = 12
	opMulti    = 14
)

// A tap sees each request of a store before it is sent.
type tap struct {
	pass  func(op uint32, request []byte) bool // false breaks the connection instead
	dials atomic.Int64
}

func (p *tap) store(spec setups.Spec) *zklock.Store {
	return zklock.New(spec.Addrs, zklock.WithRoot("/"+spec.Namespace),
		zklock.WithDialer(func(network, addr string, timeout time.Duration) (net.Conn, error) {
			p.dials.Add(1)
			conn, err := net.DialTimeout(network, addr, timeout)
			if err != nil {
				return nil, err
			}
			return tapped{conn, p}, nil
		}))
}

type tapped struct {
	net.Conn
	tap *tap
}

// Write gets one whole request: its length, its number, its operation code and the rest.
func (c tapped) Write(request []byte) (int, error) {
	if !c.tap.pass(binary.BigEndian.Uint32(request[8:]), request) {
		_ = c.Close() // the write reports it
	}
	return c.Conn.Write(request)
}
