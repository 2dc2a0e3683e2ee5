// Package setups joins servers to stores: it says how to reach a set-up, in a
// form that can be handed to a worker process.
package setups

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"database/sql"
	"net"
	"os"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	gormmysql "gorm.io/driver/mysql"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/joblock/joblock/gormlock"
	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/redislock"
	"github.com/joblock/joblock/zklock"
)

func init() {
	logging.Disable()
	_ = mysql.SetLogger(&mysql.NopLogger{}) // fails only for nil
}

// Kind is the sort of client that a set-up needs.
type Kind string

// The kinds of set-up.
const (
	Redis     Kind = "redis"
	Sentinel  Kind = "sentinel"
	Cluster   Kind = "cluster"
	MySQL     Kind = "mysql"
	ZooKeeper Kind = "zookeeper"
)

// A Spec says how to reach one namespace of one set-up. It survives JSON.
type Spec struct {
	Kind           Kind
	Addrs          []string
	User, Password string
	Database       string
	CAFile         string
	Namespace      string // for Redis the namespace, for MySQL the table, for ZooKeeper the root
	Disposable     bool
	Network        string // the URL of a servers.Network to dial through

	// Dial, if set, makes every connection. It does not reach a worker process.
	Dial func(ctx context.Context, network, addr string) (net.Conn, error) `json:"-"`
}

// OfRedis describes a standalone server. It is disposable, or every test would
// wait until the server is a lease time old.
func OfRedis(r *servers.Redis) Spec {
	o := r.Options()
	return Spec{Kind: Redis, Addrs: []string{r.Addr}, User: o.Username, Password: o.Password, CAFile: caFile(r.TLS), Disposable: true}.Fresh()
}

// OfSentinel describes a Sentinel set-up, as disposable.
func OfSentinel(s *servers.Sentinel) Spec {
	o := s.Options()
	return Spec{Kind: Sentinel, Addrs: o.SentinelAddrs, Password: o.Password, Disposable: true}.Fresh()
}

// OfCluster describes a Redis Cluster, as disposable.
func OfCluster(c *servers.Cluster) Spec {
	o := c.Options()
	return Spec{Kind: Cluster, Addrs: o.Addrs, Password: o.Password, Disposable: true}.Fresh()
}

// OfMySQL describes a new database on m.
func OfMySQL(tb servers.TB, m *servers.MySQL) Spec {
	cfg, err := mysql.ParseDSN(m.NewDatabase(tb).DSN)
	if err != nil {
		tb.Fatalf("parse the DSN: %v", err)
	}
	return Spec{Kind: MySQL, Addrs: []string{m.Addr}, User: cfg.User, Password: cfg.Passwd, Database: cfg.DBName, CAFile: caFile(m.TLS)}.Fresh()
}

// OfZooKeeper describes one server, or the nodes of an ensemble.
func OfZooKeeper(nodes ...*servers.ZooKeeper) Spec {
	s := Spec{Kind: ZooKeeper, CAFile: caFile(nodes[0].TLS)}
	for _, n := range nodes {
		s.Addrs = append(s.Addrs, n.Addr)
	}
	return s.Fresh()
}

func caFile(c *servers.Certificates) string {
	if c == nil {
		return ""
	}
	return c.CAFile
}

// Fresh returns s with a namespace that nothing else uses.
func (s Spec) Fresh() Spec {
	s.Namespace = "test_" + rand.Text()[:10]
	return s
}

// Guarded returns s with Redis's pause after a restart or promotion, as users have it.
func (s Spec) Guarded() Spec {
	s.Disposable = false
	return s
}

// Through returns s with all its connections passing through n.
func (s Spec) Through(n *servers.Network) Spec {
	s.Network, s.Dial = n.URL, nil
	return s
}

// Store returns a store with a client of its own, which is closed when tb ends.
func (s Spec) Store(tb servers.TB) locker.Store {
	switch s.Kind {
	case MySQL:
		return gormlock.New(s.Gorm(tb), gormlock.WithTable(s.Namespace))
	case ZooKeeper:
		dial := s.dialer(tb)
		opts := []zklock.Option{
			zklock.WithRoot("/" + s.Namespace),
			zklock.WithDialer(func(network, addr string, timeout time.Duration) (net.Conn, error) {
				ctx, cancel := context.WithTimeout(context.Background(), timeout)
				defer cancel()
				return dial(ctx, network, addr)
			}),
		}
		if s.User != "" {
			opts = append(opts, zklock.WithAuth("digest", []byte(s.User+":"+s.Password)))
		}
		return zklock.New(s.Addrs, opts...)
	}
	opts := []redislock.Option{redislock.WithNamespace(s.Namespace)}
	if s.Disposable {
		opts = append(opts, redislock.Disposable())
	}
	return redislock.New(s.RedisClient(tb), opts...)
}

// Open returns a Locker on a store of its own, which is closed when tb ends.
func (s Spec) Open(tb servers.TB, opts ...locker.Option) *locker.Locker {
	tb.Helper()
	// A proxy runs in the test's own process, and on a busy machine can stand still for longer than Open allows.
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	l, err := locker.Open(ctx, s.Store(tb), append([]locker.Option{locker.WaitForStore()}, opts...)...)
	if err != nil {
		tb.Fatalf("%v", err)
	}
	tb.Cleanup(func() { _ = l.Close() })
	return l
}

// RedisClient returns a client with default settings, which is closed when tb ends.
func (s Spec) RedisClient(tb servers.TB) redis.UniversalClient {
	o := &redis.UniversalOptions{Addrs: s.Addrs, Username: s.User, Password: s.Password, Dialer: s.dialer(tb), IsClusterMode: s.Kind == Cluster}
	if s.Kind == Sentinel {
		o.MasterName = servers.SentinelName
	}
	client := redis.NewUniversalClient(o)
	tb.Cleanup(func() { _ = client.Close() })
	return client
}

// MySQLConfig returns the driver's default settings for the database.
func (s Spec) MySQLConfig(tb servers.TB) *mysql.Config {
	cfg := mysql.NewConfig()
	cfg.Net, cfg.Addr, cfg.User, cfg.Passwd, cfg.DBName = "tcp", s.Addrs[0], s.User, s.Password, s.Database
	cfg.TLS = s.tlsConfig(tb)
	cfg.DialFunc = s.route()
	return cfg
}

// Gorm returns a pool with default settings, which is closed when tb ends.
func (s Spec) Gorm(tb servers.TB) *gorm.DB { return OpenGorm(tb, s.MySQLConfig(tb)) }

// OpenGorm returns a pool that has yet to connect, and is closed when tb ends.
func OpenGorm(tb servers.TB, cfg *mysql.Config) *gorm.DB {
	connector, err := mysql.NewConnector(cfg)
	if err != nil {
		tb.Fatalf("configure the driver: %v", err)
	}
	pool := sql.OpenDB(connector)
	tb.Cleanup(func() { _ = pool.Close() })
	db, err := gorm.Open(gormmysql.New(gormmysql.Config{Conn: pool, SkipInitializeWithVersion: true}),
		&gorm.Config{Logger: logger.Discard, DisableAutomaticPing: true})
	if err != nil {
		tb.Fatalf("open GORM: %v", err)
	}
	return db
}

func (s Spec) tlsConfig(tb servers.TB) *tls.Config {
	if s.CAFile == "" {
		return nil
	}
	pem, err := os.ReadFile(s.CAFile)
	if err != nil {
		tb.Fatalf("read the CA: %v", err)
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(pem)
	return &tls.Config{RootCAs: roots, ServerName: "127.0.0.1"}
}

func (s Spec) dialer(tb servers.TB) func(ctx context.Context, network, addr string) (net.Conn, error) {
	switch dial := s.route(); {
	case dial != nil:
		return dial
	case s.CAFile != "":
		return (&tls.Dialer{Config: s.tlsConfig(tb)}).DialContext
	}
	return (&net.Dialer{}).DialContext
}

// route returns nil for a direct connection.
func (s Spec) route() func(ctx context.Context, network, addr string) (net.Conn, error) {
	if s.Dial == nil && s.Network != "" {
		return servers.DialThrough(s.Network)
	}
	return s.Dial
}
