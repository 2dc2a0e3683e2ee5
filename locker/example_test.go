//nolint:errcheck // examples defer Close and Unlock, as programs do
package locker_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/locker/memlock"
)

// replica stands for one process of a fleet.
func replica(store locker.Store, opts ...locker.Option) *locker.Locker {
	locks, err := locker.Open(context.Background(), store, opts...)
	if err != nil {
		log.Fatal(err)
	}
	return locks
}

func Example() {
	ctx := context.Background()
	locks, err := locker.Open(ctx, memlock.New()) // or redislock.New(rdb), gormlock.New(db), zklock.New(servers)
	if err != nil {
		log.Fatal(err)
	}
	defer locks.Close()

	err = locks.Do(ctx, "search:rebuild", func(ctx context.Context) error {
		fmt.Println("rebuilding, on this worker alone")
		return ctx.Err() // ctx ends before anyone else can have the key
	})
	fmt.Println(err)
	// Output:
	// rebuilding, on this worker alone
	// <nil>
}

func ExampleLocker_TryLock() {
	ctx, store := context.Background(), memlock.New()
	a, b := replica(store), replica(store)
	defer a.Close()
	defer b.Close()

	lease, err := a.TryLock(ctx, "report")
	if err != nil {
		fmt.Println(err)
		return
	}
	defer lease.Unlock()

	_, err = b.TryLock(ctx, "report")
	fmt.Println(errors.Is(err, locker.ErrBusy))
	// Output: true
}

func ExampleLocker_Once() {
	store := memlock.New()
	tick := time.Now().Truncate(time.Hour) // the same on every replica
	for _, name := range []string{"a", "b"} {
		locks := replica(store)
		ran, err := locks.Once(context.Background(), "invoices", tick, func(context.Context) error { return nil })
		fmt.Println(name, ran, errors.Join(err, locks.Close()))
	}
	// Output:
	// a true <nil>
	// b false <nil>
}

func ExampleLocker_Lead() {
	locks := replica(memlock.New())
	defer locks.Close()
	ctx, shutDown := context.WithCancel(context.Background())
	defer shutDown()

	err := locks.Lead(ctx, "outbox", func(ctx context.Context) error {
		fmt.Println("leading")
		shutDown()
		<-ctx.Done() // on shutdown, or when the lease is lost
		return nil
	})
	fmt.Println(err)
	// Output:
	// leading
	// context canceled
}

func ExampleLocker_Revoke() {
	store := memlock.New()
	worker, operator := replica(store, locker.WithHolder("worker-1")), replica(store)
	defer worker.Close()
	defer operator.Close()

	err := worker.Do(context.Background(), "import:42", func(ctx context.Context) error {
		held, err := operator.List(ctx, "import:")
		if err != nil {
			return err
		}
		fmt.Println(held[0].Key, "is held by", held[0].Holder)
		if err := operator.Revoke(context.Background(), held[0].Key); err != nil {
			return err
		}
		<-ctx.Done()
		return nil
	})
	fmt.Println(err)
	// Output:
	// import:42 is held by worker-1
	// joblock: lease lost: revoked (key "import:42")
}

func ExampleLimit() {
	locks := replica(memlock.New())
	defer locks.Close()

	for range 3 {
		lease, err := locks.TryLock(context.Background(), "partner-api", locker.Limit(2))
		fmt.Println(err)
		if err == nil {
			defer lease.Unlock()
		}
	}
	// Output:
	// <nil>
	// <nil>
	// joblock: key is busy (key "partner-api")
}

func ExampleHoldAtMost() {
	locks := replica(memlock.New())
	defer locks.Close()

	err := locks.Do(context.Background(), "sync", func(ctx context.Context) error {
		<-ctx.Done() // a call that hangs
		return nil
	}, locker.HoldAtMost(10*time.Millisecond))
	fmt.Println(errors.Is(err, locker.ErrHeldTooLong))
	// Output: true
}

func ExampleLease_Fence() {
	locks := replica(memlock.New())
	defer locks.Close()

	var newest int64 // kept by the resource, beside its data
	write := func(fence int64) string {
		if fence < newest {
			return "refused"
		}
		newest = fence
		return "written"
	}

	var fences []int64
	for range 2 {
		err := locks.Do(context.Background(), "ledger", func(ctx context.Context) error {
			lease, _ := locker.FromContext(ctx)
			fences = append(fences, lease.Fence())
			return nil
		})
		if err != nil {
			fmt.Println(err)
			return
		}
	}
	fmt.Println("second holder:", write(fences[1]))
	fmt.Println("first holder, late:", write(fences[0]))
	// Output:
	// second holder: written
	// first holder, late: refused
}

func ExampleWithObserver() {
	locks := replica(memlock.New(), locker.WithObserver(locker.ObserverFunc(func(_ context.Context, e locker.Event) {
		fmt.Println(e.Kind, e.Key)
	})))
	defer locks.Close()

	if err := locks.Do(context.Background(), "report", func(context.Context) error { return nil }); err != nil {
		fmt.Println(err)
	}
	// Output:
	// wait report
	// grant report
	// job report
	// release report
}
