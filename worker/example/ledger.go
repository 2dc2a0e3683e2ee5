package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hibiken/asynq"
	"golang.org/x/sync/errgroup"

	"github.com/joblock/joblock/middleware/asynqlock"
)

// postings are numbered from 1. Each changes the balance in a way that depends
// on those before it.
var postings = []func(balance int) int{
	func(b int) int { return b + 100 },
	func(b int) int { return b - 40 },
	func(b int) int { return b + b/2 }, // interest
	func(b int) int { return b - 20 },
	func(b int) int { return b + 90 },
	func(b int) int { return b - 10 },
}

// failsOnce is the posting whose first run fails.
const failsOnce = 3

// A ledger is one account, with a record of the runs on it.
type ledger struct {
	balance int
	applied []int
	runs    []string
}

func (l *ledger) post(number int) error {
	failure := strconv.Itoa(failsOnce) + "!"
	if number == failsOnce && !slices.Contains(l.runs, failure) {
		l.runs = append(l.runs, failure)
		return errors.New("the rate service is away")
	}
	l.balance = postings[number-1](l.balance)
	l.applied = append(l.applied, number)
	l.runs = append(l.runs, strconv.Itoa(number))
	return nil
}

func (l ledger) check() error {
	if !slices.IsSorted(l.applied) {
		return fmt.Errorf("postings in order were applied as %v", l.applied)
	}
	return nil
}

type enqueueFunc func(context.Context, *asynq.Task, ...asynq.Option) (*asynq.TaskInfo, error)

// showLedger gives the same locked workers the same postings twice.
func (s *environment) showLedger(ctx context.Context, out io.Writer) error {
	fmt.Fprintf(out, "\n4. Three locked workers post to a ledger; posting %d fails (!) and is retried\n\n", failsOnce)
	client := asynqlock.NewClientFromRedisClient(s.redis)
	anyOrder, err := s.postAll(ctx, "any-order", client.EnqueueContext)
	if err != nil {
		return err
	}
	inOrder, err := s.postAll(ctx, "in-order", func(ctx context.Context, task *asynq.Task, opts ...asynq.Option) (*asynq.TaskInfo, error) {
		return client.EnqueueInOrder(ctx, task.Type(), task, opts...) // the workers lock by type
	})
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "   with Enqueue         %s, balance %d\n", strings.Join(anyOrder.runs, " "), anyOrder.balance)
	fmt.Fprintf(out, "   with EnqueueInOrder  %s, balance %d\n", strings.Join(inOrder.runs, " "), inOrder.balance)
	return inOrder.check()
}

// postAll returns when every posting has been applied and the workers have stopped.
func (s *environment) postAll(ctx context.Context, queue string, enqueue enqueueFunc) (ledger, error) {
	kind := s.prefix + "post"
	for i := range postings {
		if _, err := enqueue(ctx, asynq.NewTask(kind, []byte{byte(i + 1)}), asynq.Queue(queue)); err != nil {
			return ledger{}, err
		}
	}

	working, stop := context.WithCancel(ctx)
	defer stop()
	var account ledger
	var memory sync.Mutex // the race detector cannot see a lock that is held in a store
	post := func(_ context.Context, task *asynq.Task) error {
		memory.Lock()
		defer memory.Unlock()
		err := account.post(int(task.Payload()[0]))
		if len(account.applied) == len(postings) {
			stop()
		}
		return err
	}
	cfg := asynq.Config{
		Concurrency: 2, Queues: map[string]int{queue: 1}, LogLevel: asynq.ErrorLevel, DelayedTaskCheckInterval: 300 * time.Millisecond,
		RetryDelayFunc: func(int, error, *asynq.Task) time.Duration { return 0 },
	}
	fleet, working := errgroup.WithContext(working)
	for range workers {
		mux := asynq.NewServeMux()
		mux.HandleFunc(kind, post)
		fleet.Go(func() error { return runWorker(working, s.store, s.queues, cfg, mux) })
	}
	err := fleet.Wait()
	return account, errors.Join(err, ctx.Err())
}
