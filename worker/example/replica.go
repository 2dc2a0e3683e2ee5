package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"os"
	"time"

	"github.com/joblock/joblock/internal/storeurl"
	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/schedule"
)

// replicaVariable holds the orders of a copy of this program that is to be a
// replica. Arguments would show the store's password to other users.
const replicaVariable = "JOBLOCK_EXAMPLE_REPLICA"

const (
	replicaTTL = 2 * time.Second // short, so that a death is soon noticed
	jobTime    = 500 * time.Millisecond
)

type replicaOrders struct {
	URL, Key string
	Row      int
}

// A report is a line that a replica writes: first its Period, and then the
// start and the end of each run.
type report struct {
	Row      int
	Period   time.Duration
	Tick, At time.Time
	Done     bool
}

// runReplica runs the schedule until its standard input is closed, as it also
// is if the demonstration dies. A line there says that a run has been seen to start.
func runReplica(ctx context.Context, encoded string) (err error) {
	var orders replicaOrders
	if err := json.Unmarshal([]byte(encoded), &orders); err != nil {
		return err
	}
	location, err := storeurl.Parse(orders.URL)
	if err != nil {
		return err
	}
	store, closeClient, err := location.Open()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, closeClient()) }()
	locks, err := locker.Open(ctx, store, locker.WithTTL(replicaTTL))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, locks.Close()) }()

	// Ticks closer than the lease time, which ZooKeeper may have lengthened,
	// would be merged while the dead replica's lease runs out.
	period := locks.TTL()
	reports, seen := json.NewEncoder(os.Stdout), make(chan struct{}, 1)
	s := schedule.New(locks)
	err = s.Add(orders.Key, "@every "+period.String(), func(ctx context.Context, tick time.Time) error {
		if err := reports.Encode(report{Row: orders.Row, Tick: tick, At: time.Now()}); err != nil {
			return err
		}
		time.Sleep(jobTime)
		select {
		case <-seen: // or, on a busy machine, the job could be over before it was killed
			return reports.Encode(report{Row: orders.Row, Tick: tick, At: time.Now(), Done: true})
		case <-ctx.Done():
			return ctx.Err()
		}
	}, schedule.CatchUp(0)) // the key's mark may be from an earlier demonstration
	if err != nil {
		return err
	}
	if err := reports.Encode(report{Row: orders.Row, Period: period}); err != nil {
		return err
	}

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	go func() { // ends with the process
		defer stop()
		for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
			select {
			case seen <- struct{}{}:
			case <-ctx.Done():
			}
		}
	}()
	return s.Run(ctx)
}
