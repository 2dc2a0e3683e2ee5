//nolint:errcheck // examples defer Close and Unlock, as programs do
package middleware_test

import (
	"context"
	"fmt"
	"log"

	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/locker/memlock"
	"github.com/joblock/joblock/middleware"
)

func ExampleSingleton() {
	ctx := context.Background()
	locks, err := locker.Open(ctx, memlock.New())
	if err != nil {
		log.Fatal(err)
	}
	defer locks.Close()

	rebuild := middleware.Singleton(locks, "search:rebuild", func(context.Context) error {
		fmt.Println("rebuilding, on this worker alone")
		return nil
	}, locker.SkipIfBusy())

	fmt.Println(rebuild(ctx))
	// Output:
	// rebuilding, on this worker alone
	// <nil>
}

func ExamplePerKey() {
	ctx := context.Background()
	locks, err := locker.Open(ctx, memlock.New())
	if err != nil {
		log.Fatal(err)
	}
	defer locks.Close()

	type payment struct{ account, cents int }
	charge := middleware.PerKey(locks,
		func(p payment) string { return fmt.Sprint("account:", p.account) },
		func(ctx context.Context, p payment) error {
			lease, _ := locker.FromContext(ctx)
			fmt.Println("charging", p.cents, "under", lease.Key())
			return nil
		})

	fmt.Println(charge(ctx, payment{account: 7, cents: 250}))
	// Output:
	// charging 250 under account:7
	// <nil>
}
