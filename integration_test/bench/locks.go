package main

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"database/sql"
	"encoding/hex"
	"errors"
	"io"
	"log"
	"math"
	"time"

	bsm "github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/go-sql-driver/mysql"
	"github.com/go-zookeeper/zk"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidislock"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/integration_test/setups"
	"github.com/joblock/joblock/locker"
)

// ctx can be cancelled, as that of a real caller can, which costs a little.
var ctx, cancelAll = context.WithCancel(context.Background())

const (
	peerTTL  = locker.DefaultTTL
	peerPoll = 10 * time.Millisecond // for the locks that must poll
	peerPool = 64                    // one connection for each goroutine of the spread workload
)

// A node is one client of a lock. It blocks until it has the key.
type node func(key string) (unlock func() error, err error)

type lock struct {
	name string
	open func(servers.TB, setups.Spec) node
}

var (
	joblock    = lock{name: "joblock", open: openJoblock}
	redisPeers = []lock{{name: "rueidislock", open: openRueidis}, {name: "bsm/redislock", open: openBSM}, {name: "redsync", open: openRedsync}}
	mysqlPeers = []lock{{name: "row", open: openRow}, {name: "GET_LOCK", open: openGetLock}}
	zkPeers    = []lock{{name: "zk.Lock", open: openZK}}
)

func openJoblock(tb servers.TB, spec setups.Spec) node {
	l := spec.Open(tb)
	return func(key string) (func() error, error) {
		lease, err := l.Lock(ctx, key)
		if err != nil {
			return nil, err
		}
		return lease.Unlock, nil
	}
}

func openRueidis(tb servers.TB, spec setups.Spec) node {
	l, err := rueidislock.NewLocker(rueidislock.LockerOption{
		ClientOption: rueidis.ClientOption{InitAddress: spec.Addrs},
		KeyPrefix:    spec.Namespace, KeyValidity: peerTTL,
		KeyMajority: 1, NoLoopTracking: true, // as its README advises for one server
	})
	must(err)
	tb.Cleanup(l.Close)
	return func(key string) (func() error, error) {
		for { // the last waiter on a hot key can sleep for ever, so it starts again after a second
			waiting, giveUp := context.WithCancel(ctx)
			overdue := time.AfterFunc(time.Second, giveUp)
			_, unlock, err := l.WithContext(waiting, key)
			if overdue.Stop() {
				return func() error { unlock(); giveUp(); return nil }, err
			}
			if err == nil {
				unlock()
			}
		}
	}
}

func redisClient(tb servers.TB, spec setups.Spec) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: spec.Addrs[0], PoolSize: peerPool})
	tb.Cleanup(func() { _ = client.Close() })
	return client
}

func openBSM(tb servers.TB, spec setups.Spec) node {
	l, opts := bsm.New(redisClient(tb, spec)), &bsm.Options{RetryStrategy: bsm.LinearBackoff(peerPoll)}
	return func(key string) (func() error, error) {
		held, err := l.Obtain(ctx, spec.Namespace+key, peerTTL, opts)
		return func() error { return held.Release(ctx) }, err
	}
}

func openRedsync(tb servers.TB, spec setups.Spec) node {
	l := redsync.New(goredis.NewPool(redisClient(tb, spec)))
	return func(key string) (func() error, error) {
		m := l.NewMutex(spec.Namespace+key, redsync.WithExpiry(peerTTL), redsync.WithTries(math.MaxInt), redsync.WithRetryDelay(peerPoll))
		return func() error {
			_, err := m.Unlock()
			return err
		}, m.Lock()
	}
}

// sqlPool sends each statement in one round trip, and keeps its connections.
func sqlPool(tb servers.TB, spec setups.Spec) *sql.DB {
	cfg := spec.MySQLConfig(tb)
	cfg.InterpolateParams = true
	pool, err := setups.OpenGorm(tb, cfg).DB()
	must(err)
	pool.SetMaxOpenConns(peerPool)
	pool.SetMaxIdleConns(peerPool)
	return pool
}

// openRow is the usual row lock: insert to lock, delete to unlock. It is spared
// the work of clearing expired rows.
func openRow(tb servers.TB, spec setups.Spec) node {
	pool := sqlPool(tb, spec)
	_, err := pool.Exec("CREATE TABLE IF NOT EXISTS row_locks (name VARBINARY(1024) PRIMARY KEY, owner BINARY(26) NOT NULL, expires DATETIME(6) NOT NULL)")
	must(err)
	return func(key string) (func() error, error) {
		owner := rand.Text()
		for ; ; time.Sleep(peerPoll) {
			result, err := pool.Exec("INSERT IGNORE INTO row_locks VALUES (?, ?, UTC_TIMESTAMP(6) + INTERVAL 10 SECOND)", key, owner)
			if deadlock, ok := errors.AsType[*mysql.MySQLError](err); ok && deadlock.Number == 1213 {
				continue
			} else if err != nil {
				return nil, err
			}
			if n, _ := result.RowsAffected(); n == 1 {
				return func() error {
					_, err := pool.Exec("DELETE FROM row_locks WHERE name = ? AND owner = ?", key, owner)
					return err
				}, nil
			}
		}
	}
}

func openGetLock(tb servers.TB, spec setups.Spec) node {
	pool := sqlPool(tb, spec)
	return func(key string) (func() error, error) {
		if len(key) > 64 {
			sum := sha256.Sum256([]byte(key))
			key = hex.EncodeToString(sum[:])
		}
		conn, err := pool.Conn(ctx)
		if err != nil {
			return nil, err
		}
		_, err = conn.ExecContext(ctx, "DO GET_LOCK(?, 3600)", key)
		return func() error {
			_, err := conn.ExecContext(ctx, "DO RELEASE_LOCK(?)", key)
			return errors.Join(err, conn.Close())
		}, err
	}
}

func openZK(tb servers.TB, spec setups.Spec) node {
	conn, _, err := zk.Connect(spec.Addrs, peerTTL, zk.WithLogger(log.New(io.Discard, "", 0)))
	must(err)
	tb.Cleanup(conn.Close)
	return func(key string) (func() error, error) {
		l := zk.NewLock(conn, "/"+spec.Namespace+"/"+key, zk.WorldACL(zk.PermAll))
		return l.Unlock, l.Lock()
	}
}
