// Package zklock keeps locks in ZooKeeper, as ephemeral nodes. A key keeps one
// holder for as long as a majority of the ensemble keeps its data.
//
// The lease time is the session's timeout, which the server may raise or lower
// ([locker.Locker.TTL] has what it granted), and a dead holder's key is freed
// up to one tickTime late.
package zklock

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path"
	"strconv"
	"strings"

	"github.com/go-zookeeper/zk"

	"github.com/joblock/joblock/locker"
)

// A Store is a [locker.Store] in ZooKeeper.
type Store struct {
	servers []string
	root    string
	auth    []credential
	dialer  zk.Dialer
}

type credential struct {
	scheme string
	auth   []byte
}

// An Option configures [New].
type Option func(*Store)

// WithRoot sets the node under which everything is kept, and which is created
// if it is missing. The default is "/joblock".
func WithRoot(path string) Option { return func(s *Store) { s.root = path } }

// WithAuth authenticates, for instance with "digest" and "user:password". The
// nodes that the Store creates are then closed to other identities.
func WithAuth(scheme string, auth []byte) Option {
	return func(s *Store) { s.auth = append(s.auth, credential{scheme, auth}) }
}

// WithDialer sets how to connect, for instance with TLS. The dialer must give
// up after the timeout that it is passed.
func WithDialer(dialer zk.Dialer) Option { return func(s *Store) { s.dialer = dialer } }

// New returns a Store on the ensemble at these addresses, each "host" or
// "host:port". Each Locker makes a connection of its own, since only the
// handshake tells which timeout the server granted. Mistakes are reported by
// [locker.Open].
func New(servers []string, opts ...Option) *Store {
	s := &Store{servers: servers, root: "/joblock", dialer: net.DialTimeout}
	for _, opt := range opts {
		opt(s)
	}
	return s
}

// Kind returns "zookeeper".
func (s *Store) Kind() string { return "zookeeper" }

// Open is for [locker.Open] to call.
func (s *Store) Open(ctx context.Context, cfg locker.SessionConfig) (locker.Session, error) {
	addrs, err := addresses(s.servers)
	root := path.Clean(s.root)
	switch {
	case !path.IsAbs(root) || root == "/":
		err = fmt.Errorf("WithRoot(%q): want a path below the top, such as /joblock", s.root)
	case s.dialer == nil:
		err = errors.New("WithDialer: the dialer is nil")
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", locker.ErrRefused, err)
	}
	return openSession(ctx, s, addrs, root, cfg)
}

// addresses also takes the usual "a:2181,b:2181" as one string.
func addresses(servers []string) (addrs []string, err error) {
	list := strings.Join(servers, ",")
	if strings.ContainsAny(list, "/@") { // not quoted: it may have a password
		return nil, errors.New("a server's address is host or host:port; give a path to WithRoot, and a password to WithAuth")
	}
	for _, server := range strings.Fields(strings.ReplaceAll(list, ",", " ")) {
		host, port, err := net.SplitHostPort(server)
		if err != nil {
			host, port = strings.Trim(server, "[]"), strconv.Itoa(zk.DefaultPort)
		}
		if _, err := strconv.ParseUint(port, 10, 16); err != nil {
			return nil, fmt.Errorf("the address %q has no valid port", server)
		}
		addrs = append(addrs, net.JoinHostPort(host, port))
	}
	if len(addrs) == 0 {
		return nil, errors.New("the list of ZooKeeper servers is empty")
	}
	return addrs, nil
}
