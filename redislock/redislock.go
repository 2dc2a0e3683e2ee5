// Package redislock keeps locks in Redis or Valkey: standalone, under Sentinel
// or in a Cluster. A key keeps one holder through restarts and failovers,
// because a server that may have forgotten leases grants nothing for one lease
// time. It cannot do so if two primaries both go on serving writes.
package redislock

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/joblock/joblock/locker"
)

// A Store is a [locker.Store] in Redis.
type Store struct {
	client     redis.UniversalClient
	namespace  string
	disposable bool
	withoutAck bool
}

// An Option configures [New].
type Option func(*Store)

// WithNamespace keeps these locks apart from those of other namespaces, in the
// hash "joblock:{name}". The default is "default".
func WithNamespace(name string) Option { return func(s *Store) { s.namespace = name } }

// Disposable turns off the pause after a restart, promotion or flush. It is for
// tests' throwaway servers: elsewhere it lets a key have two holders.
func Disposable() Option { return func(s *Store) { s.disposable = true } }

// WithoutReplicaAck counts grants and renewals without waiting for a replica to
// acknowledge them. It is safe only if no replica can be promoted.
func WithoutReplicaAck() Option { return func(s *Store) { s.withoutAck = true } }

// New returns a Store that uses client, and never closes it. Mistakes are
// reported by [locker.Open].
func New(client redis.UniversalClient, opts ...Option) *Store {
	s := &Store{client: client, namespace: "default"}
	for _, opt := range opts {
		opt(s)
	}
	return s
}

// Kind returns "redis".
func (s *Store) Kind() string { return "redis" }

// Open is for [locker.Open] to call.
func (s *Store) Open(ctx context.Context, cfg locker.SessionConfig) (locker.Session, error) {
	if s.namespace == "" || strings.ContainsAny(s.namespace, "{}") {
		return nil, fmt.Errorf("%w: WithNamespace(%q): the name must not be empty, nor have braces", locker.ErrRefused, s.namespace)
	}
	hash := "joblock:{" + s.namespace + "}"
	server, err := newServer(s.client, hash, cfg.Timeout)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", locker.ErrRefused, err)
	}
	return openSession(ctx, s, server, cfg)
}

// A server finds the primary that has the hash.
type server struct {
	hash    string
	channel string // pub/sub knows no databases, so the name has the number
	timeout time.Duration
	single  *redis.Client
	cluster *redis.ClusterClient
}

func newServer(client redis.UniversalClient, hash string, timeout time.Duration) (*server, error) {
	s := &server{hash: hash, channel: hash + ":0", timeout: timeout}
	switch c := client.(type) {
	case *redis.Client:
		if c != nil {
			s.single, s.channel = c.WithTimeout(timeout), fmt.Sprintf("%s:%d", hash, c.Options().DB)
		}
	case *redis.ClusterClient:
		s.cluster = c
	case *redis.Ring:
		return nil, errors.New("a redis.Ring moves keys to another shard when one goes quiet, and would grant a held key; use a client of one primary, of Sentinel or of a Cluster")
	case nil:
	default:
		return nil, fmt.Errorf("the client is a %T; pass the *redis.Client or *redis.ClusterClient itself", client)
	}
	if s.single == nil && s.cluster == nil {
		return nil, errors.New("the Redis client is nil")
	}
	return s, nil
}

// primary returns a client of one node, because WAIT means nothing on any
// connection but the writing one. Its reads and writes time out: go-redis
// ignores a context's deadline by default, and its cancellation always.
func (s *server) primary(ctx context.Context) (*redis.Client, error) {
	timeout := s.timeout
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) < timeout/2 {
		timeout = max(time.Until(deadline), time.Millisecond)
	}
	switch {
	case s.single != nil && timeout == s.timeout:
		return s.single, nil
	case s.single != nil:
		return s.single.WithTimeout(timeout), nil
	}
	node, err := s.cluster.MasterForKey(ctx, s.hash)
	if err != nil {
		return nil, err
	}
	return node.WithTimeout(timeout), nil
}

// withPrimary calls fn with the primary, and marks the errors that waiting cannot mend.
func (s *server) withPrimary(ctx context.Context, fn func(*redis.Client) error) error {
	client, err := s.primary(ctx)
	if err == nil {
		err = fn(client)
	}
	switch {
	case err == nil:
		return nil
	case redis.IsAuthError(err): // Redis may call a missing password a protocol error
		return fmt.Errorf("%w: %w (check the user and password)", locker.ErrRefused, err)
	case redis.IsPermissionError(err), errors.Is(err, redis.ErrClosed),
		redis.HasErrorPrefix(err, "FORMAT"), redis.HasErrorPrefix(err, "WRONGTYPE"),
		redis.HasErrorPrefix(err, "DB index is out of range"), redis.HasErrorPrefix(err, "This instance has cluster support disabled"),
		redis.HasErrorPrefix(err, "The user executing the script"), redis.HasErrorPrefix(err, "ACL failure in script"):
		return fmt.Errorf("%w: %w", locker.ErrRefused, err)
	case s.cluster != nil: // a node's own client follows no redirection
		s.cluster.ReloadState(ctx)
	}
	if redis.HasErrorPrefix(err, "READONLY") {
		return fmt.Errorf("this Redis is a replica, and locks need the primary: %w", err)
	}
	if err == context.DeadlineExceeded { //nolint:errorlint // only the bare error says nothing of its own
		return fmt.Errorf("no answer from the server: %w", err)
	}
	return err
}
