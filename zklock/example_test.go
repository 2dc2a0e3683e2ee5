package zklock_test

import (
	"context"
	"crypto/tls"
	"log"
	"net"
	"os"
	"time"

	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/zklock"
)

func ExampleNew() {
	ctx := context.Background()
	locks, err := locker.Open(ctx, zklock.New([]string{"zk1:2181", "zk2:2181", "zk3:2181"}))
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = locks.Close() }()

	err = locks.Do(ctx, "search:rebuild", func(context.Context) error {
		log.Print("only one worker is here")
		return nil
	})
	if err != nil {
		log.Print(err)
	}
}

func ExampleWithDialer() {
	store := zklock.New([]string{"zk1:2281", "zk2:2281", "zk3:2281"},
		zklock.WithRoot("/billing/locks"),
		zklock.WithAuth("digest", []byte("worker:"+os.Getenv("ZK_PASSWORD"))),
		zklock.WithDialer(func(network, addr string, timeout time.Duration) (net.Conn, error) {
			return tls.DialWithDialer(&net.Dialer{Timeout: timeout}, network, addr, nil)
		}))
	locks, err := locker.Open(context.Background(), store)
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = locks.Close() }()
}
