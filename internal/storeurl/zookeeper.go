package storeurl

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"slices"
	"time"

	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/zklock"
)

func parseZooKeeper(p *parts) (opener, error) {
	if err := unknownOptions(p.options); err != nil {
		return nil, err
	}
	var opts []zklock.Option
	if p.path != "" {
		opts = append(opts, zklock.WithRoot("/"+p.path))
	}
	switch {
	case p.user != "" && p.hasPassword:
		opts = append(opts, zklock.WithAuth("digest", []byte(p.user+":"+p.password)))
	case p.user != "" || p.hasPassword:
		return nil, errors.New("a ZooKeeper digest needs both parts, as in zk://user:password@host")
	}
	return func(secure *tls.Config) (locker.Store, io.Closer, error) {
		opts := slices.Clone(opts)
		if secure != nil {
			opts = append(opts, zklock.WithDialer(func(network, addr string, timeout time.Duration) (net.Conn, error) {
				return (&tls.Dialer{NetDialer: &net.Dialer{Timeout: timeout}, Config: secure}).Dial(network, addr)
			}))
		}
		return zklock.New(p.hosts, opts...), io.NopCloser(nil), nil
	}, nil
}
