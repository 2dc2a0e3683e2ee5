package broker

import (
	"context"
	"crypto/rand"
	"time"
)

// A Consumer is one server's way to dequeue from one queue. It is for one goroutine.
type Consumer struct {
	queue      *Queue
	receiptKey string
	received   int64
	nextSource int64
	drainedAt  time.Time // when Redis last said that it had handed out its last task
}

// justNow is less than a round trip to Redis, so asking again could tell nothing new.
const justNow = 100 * time.Microsecond

// NewConsumer does not call Redis.
func NewConsumer(q *Queue) *Consumer {
	return &Consumer{queue: q, receiptKey: q.prefix + "joblock:dequeued:" + rand.Text()}
}

// A Turn tells Dequeue that the server holds the key of a backlog. The zero Turn is none.
type Turn struct {
	Backlog string
	Limits  string // must be those with which the head was parked
}

// Dequeued is the result of Dequeue.
type Dequeued struct {
	Task       *Task // nil if there is none
	Resumed    bool  // Task is the head of the turn's backlog, and has left it
	TurnIsOver bool  // the turn's backlog has nothing more for this server
	Again      bool  // the search was cut short, and there may be a task after all
}

// Dequeue answers asynq's call. After an error a task may have been taken, which
// the next Dequeue returns, or Close puts back.
func (c *Consumer) Dequeue(ctx context.Context, call Call, turn Turn) (Dequeued, error) {
	if turn == (Turn{}) && time.Since(c.drainedAt) < justNow {
		c.drainedAt = time.Time{}
		return Dequeued{}, nil
	}
	r, err := readReply(c.queue.runAround(ctx, "dequeue", call, c.receiptKey, c.received, c.nextSource, turn.Backlog, turn.Limits))
	if err != nil {
		return Dequeued{}, err
	}
	d := Dequeued{TurnIsOver: r.flag(), Again: r.flag()}
	if r.isEmpty() {
		return d, nil
	}
	c.received, c.nextSource = r.number(), r.number()
	task := &Task{Queue: c.queue, ID: r.text(), message: r.text(), attempt: r.number(), dequeuedAt: time.Now()}
	d.Task, d.Resumed = task, r.flag()
	task.Backlog, task.ticket, task.timed, task.MissedTurns = r.text(), r.number(), r.duration(), int(r.number())
	task.HasRun, task.QueueHasBacklogs = r.flag(), r.flag()
	if drained := r.flag(); drained {
		c.drainedAt = time.Now()
	}
	return d, nil
}

// Close removes what the Consumer keeps in Redis. After an error that expires by itself.
func (c *Consumer) Close(ctx context.Context) error {
	_, err := c.queue.run(ctx, "close", c.receiptKey, c.received)
	return err
}
