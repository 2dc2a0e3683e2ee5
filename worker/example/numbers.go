package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/middleware"
)

// nodes is how many Lockers the workers are spread over. With one, they would
// queue in memory and hardly meet in the store.
const nodes = 4

// A tally is what came of workers counting up one shared number.
type tally struct {
	final, distinct int
	took            time.Duration
}

func (s *environment) showCounter(ctx context.Context, out io.Writer) error {
	const workers, times = 100, 100
	fmt.Fprintf(out, "\n2. %d workers each add 1 to a counter %d times, by read-then-write\n\n", workers, times)
	return s.compare(ctx, out, "counter", workers, times, func(t tally) string {
		return fmt.Sprintf("%5d of %d, in %.1f s", t.final, workers*times, t.took.Seconds())
	})
}

func (s *environment) showOrders(ctx context.Context, out io.Writer) error {
	const workers = 50
	fmt.Fprintf(out, "\n3. %d workers each draw the next order number\n\n", workers)
	return s.compare(ctx, out, "orders", workers, 1, func(t tally) string {
		return fmt.Sprintf("%5d different, %d repeated", t.distinct, workers-t.distinct)
	})
}

// compare counts without the lock and then with it.
func (s *environment) compare(ctx context.Context, out io.Writer, name string, workers, times int, describe func(tally) string) error {
	plain, err := s.count(ctx, name, workers, times, nil)
	if err != nil {
		return err
	}
	fmt.Fprintln(out, "   without the lock ", describe(plain))

	lockers := make([]*locker.Locker, nodes)
	for i := range lockers {
		if lockers[i], err = s.openLocker(ctx); err != nil {
			return err
		}
	}
	locked, err := s.count(ctx, name, workers, times, lockers)
	if err != nil {
		return err
	}
	fmt.Fprintln(out, "   with the lock    ", describe(locked))
	return locked.check(workers * times)
}

func (t tally) check(want int) error {
	if t.final != want || t.distinct != want {
		return fmt.Errorf("%d locked draws gave %d different numbers, and ended at %d", want, t.distinct, t.final)
	}
	return nil
}

// count has each worker read a number from the embedded Redis and write the
// next, under a lock if there are lockers.
func (s *environment) count(ctx context.Context, name string, workers, times int, lockers []*locker.Locker) (tally, error) {
	if err := s.redis.Set(ctx, name, 0, 0).Err(); err != nil {
		return tally{}, err
	}
	began, drawn := time.Now(), make([][]int, workers)
	group, working := errgroup.WithContext(ctx)
	for w := range workers {
		draw := func(ctx context.Context) error {
			last, err := s.redis.Get(ctx, name).Int()
			if err != nil {
				return err
			}
			drawn[w] = append(drawn[w], last+1)
			return s.redis.Set(ctx, name, last+1, 0).Err()
		}
		if lockers != nil {
			draw = middleware.Singleton(lockers[w%len(lockers)], s.prefix+name, draw)
		}
		group.Go(func() error {
			for range times {
				if err := draw(working); err != nil {
					return err
				}
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return tally{}, err
	}
	took, all := time.Since(began), slices.Concat(drawn...)
	slices.Sort(all)
	final, err := s.redis.Get(ctx, name).Int()
	return tally{final: final, distinct: len(slices.Compact(all)), took: took}, err
}
