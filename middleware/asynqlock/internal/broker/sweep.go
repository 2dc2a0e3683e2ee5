package broker

import (
	"context"
	"slices"
	"time"
)

// allQueuesKey is asynq's set of the queues that exist.
const allQueuesKey = "asynq:queues"

// batchSize is the most backlogs, sequences or tasks that one call names.
const batchSize = 100

// Release offers the head of a backlog to any server. missedTurn says that the
// caller had the key, and could not use it.
func (q *Queue) Release(ctx context.Context, backlog string, missedTurn bool) error {
	_, err := q.run(ctx, "release", backlog, missedTurn)
	return err
}

// Attend keeps Sweep from offering the heads of these backlogs for 5 s, and
// returns those of them that are empty.
func (q *Queue) Attend(ctx context.Context, backlogs []string) (empty []string, err error) {
	for batch := range slices.Chunk(backlogs, batchSize) {
		r, err := q.run(ctx, "attend", toArgs(batch)...)
		if err != nil {
			return empty, err
		}
		for !r.isEmpty() {
			empty = append(empty, r.text())
		}
	}
	return empty, nil
}

// Swept is the result of Sweep.
type Swept struct {
	More bool // others are due as well

	Waiting   int // tasks in the whole queue
	OldestAge time.Duration
	Halted    int // keys in the whole queue
	NewHalts  []Halt
}

// A Halt is an archived task at the head of its key's sequence.
type Halt struct{ Key, TaskID string }

// Sweep checks a batch of the queue's backlogs and sequences, and moves on those
// that no server is moving.
func (q *Queue) Sweep(ctx context.Context) (Swept, error) {
	r, err := q.run(ctx, "sweep")
	swept := Swept{More: r.flag(), Waiting: int(r.number()), OldestAge: r.duration(), Halted: int(r.number())}
	for !r.isEmpty() {
		swept.NewHalts = append(swept.NewHalts, Halt{Key: r.text(), TaskID: r.text()})
	}
	return swept, err
}

// Register makes the queue known to asynq's Inspector. A client does so only
// once, and so not again after the queue has been deleted or Redis has lost its data.
func (q *Queue) Register(ctx context.Context) error {
	return q.client.SAdd(ctx, allQueuesKey, q.Name).Err()
}
