//nolint:errcheck // examples defer Close and Unlock, as programs do
package memlock_test

import (
	"context"
	"fmt"
	"log"

	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/locker/memlock"
)

// Two Lockers on one Store are two replicas: one plays the rival of the code under test.
func Example() {
	ctx, store := context.Background(), memlock.New()
	locks, err := locker.Open(ctx, store)
	if err != nil {
		log.Fatal(err)
	}
	rival, err := locker.Open(ctx, store)
	if err != nil {
		log.Fatal(err)
	}
	defer locks.Close()
	defer rival.Close()

	fmt.Println(rival.Do(ctx, "report", func(ctx context.Context) error {
		return locks.Do(ctx, "report", func(context.Context) error { return nil }, locker.WaitAtMost(0))
	}))
	// Output: joblock: key is busy (key "report")
}
