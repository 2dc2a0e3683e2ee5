// Example runs the same work without joblock and with it, and prints what it
// observed. It exits with status 1 if a locked run is wrong.
//
//	go run ./worker/example [-store URL]
//
// asynq's queues and the shared numbers are always on an embedded Redis; -store
// moves only the locks. The part to copy is worker.go.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
)

// waitTimeout ends a demonstration whose store has gone away.
const waitTimeout = 2 * time.Minute

func main() {
	url := flag.String("store", "", "`URL` of the store for the locks: redis://host:6379,\nmysql://user:password@host/database or zk://host:2181\n(default: an embedded Redis)")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	switch orders := os.Getenv(replicaVariable); {
	case flag.NArg() > 0:
		err = errors.New("unexpected argument; give a store as -store URL")
	case orders != "":
		err = runReplica(ctx, orders)
	default:
		err = demonstrate(ctx, os.Stdout, *url)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "example:", err)
		os.Exit(1)
	}
}

func demonstrate(ctx context.Context, out io.Writer, url string) (err error) {
	ctx, cancel := context.WithTimeout(ctx, waitTimeout)
	defer cancel()
	s, err := openEnvironment(ctx, url)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.close()) }()
	fmt.Fprintf(out, "The locks are on %s.\n", s.where)

	// The last demo mostly waits for the clock, so it runs beside the others.
	demos, ctx := errgroup.WithContext(ctx)
	var failover failover
	demos.Go(func() error { return failover.run(ctx, s) })
	demos.Go(func() error {
		for _, demo := range []func(context.Context, io.Writer) error{s.showOverlap, s.showCounter, s.showOrders, s.showLedger} {
			if err := demo(ctx, out); err != nil {
				return err
			}
		}
		fmt.Fprint(out, "\n5. Three replicas share one schedule, and the one that is running is killed\n\n")
		return nil
	})
	if err := demos.Wait(); err != nil {
		return err
	}
	if err := failover.show(out); err != nil {
		return err
	}
	fmt.Fprintln(out, "\nEvery locked run was right. The worker to copy is worker/example/worker.go.")
	return nil
}
