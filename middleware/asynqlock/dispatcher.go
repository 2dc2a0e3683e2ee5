package asynqlock

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/joblock/joblock/internal/timing"
	"github.com/joblock/joblock/middleware/asynqlock/internal/broker"
)

const (
	// A write that ends an attempt is repeated this long. By then asynq has
	// given the task to another worker.
	repeatFor   = 2 * time.Minute
	repeatPause = 100 * time.Millisecond

	// successorsLead lets the dequeue of a backlog's next task reach Redis before
	// the write that ends the last one, for which the key need not stand idle.
	successorsLead = time.Millisecond
)

// A dispatcher is a Server's [broker.Dispatcher]. asynq asks it for a task from
// each queue in turn, which makes a round, and begins a new round after each task.
type dispatcher struct {
	server        *Server
	checkInterval time.Duration
	woken         chan struct{}
	isDequeuing   atomic.Bool

	// Only asynq's one goroutine that dequeues uses these.
	consumers   map[*broker.Queue]*broker.Consumer
	emptyQueues int // so far in this round
	roundBegan  time.Time
}

// wake ends the idle sleep, or the next one.
func (d *dispatcher) wake() {
	select {
	case d.woken <- struct{}{}:
	default:
	}
}

// sleep stands in for asynq's own, which nothing could end.
func (d *dispatcher) sleep() {
	select {
	case <-time.After(d.checkInterval/2 + rand.N(d.checkInterval)):
	case <-d.woken:
	case <-d.server.serving.Done():
	}
}

// Dequeue does not heed a turn that is granted in the middle of a round, since
// a queue of higher priority may have been passed already.
func (d *dispatcher) Dequeue(queue *broker.Queue, call broker.Call) (*broker.Task, error) {
	d.isDequeuing.Store(true)
	defer d.isDequeuing.Store(false)
	if d.emptyQueues == len(d.consumers) {
		d.sleep()
		d.emptyQueues = 0
	}
	if d.emptyQueues == 0 {
		d.roundBegan = time.Now()
	}
	for d.server.serving.Err() == nil {
		found, grants, err := d.server.waiters.dequeueWithTurn(queue, d.roundBegan, func(turn broker.Turn) (broker.Dequeued, error) {
			return d.consumers[queue].Dequeue(context.Background(), call, turn)
		})
		if found.Task != nil {
			d.server.attempts.add(&attempt{Task: found.Task, server: d.server, grants: grants, hasSuccessor: found.Resumed && !found.TurnIsOver})
		}
		if found.Task != nil || err != nil {
			d.emptyQueues = 0
			return found.Task, err
		}
		if !found.Again {
			break
		}
	}
	d.emptyQueues++
	return nil, nil
}

// Finish repeats asynq's write itself. asynq does so with a context that it has
// already cancelled, and the task would be charged a retry and run again.
func (d *dispatcher) Finish(ctx context.Context, queue *broker.Queue, id string, call broker.Call) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	finish := queue.FinishAny
	_, fromWorker := ctx.Deadline() // asynq's recoverer gives none
	if a, ok := d.server.attempts.get(queue.Name, id); ok && fromWorker {
		defer a.enterCallback()()
		if a.parked.Load() {
			return nil
		}
		finish = a.Finish
		if a.hasSuccessor && d.isDequeuing.Load() {
			time.Sleep(successorsLead)
		}
	}
	write := func() error {
		offered, err := finish(context.Background(), call)
		if offered {
			d.wake()
		}
		return err
	}
	if !fromWorker { // it tries again by itself, and a late repeat could end the task's next attempt
		return write()
	}
	return d.repeat(write)
}

// park moves a task that steps aside to its backlog. asynq has accepted the
// task's result by now, and keeps its slot and its lease until this returns.
func (d *dispatcher) park(p *parking) {
	a := p.attempt
	a.parked.Store(true)
	var isHead bool
	err := d.repeat(func() (err error) {
		if !a.isBack.Load() {
			isHead, err = a.Park(context.Background(), p.place)
		}
		return err
	})
	if err != nil {
		d.server.log.printf(asynq.ErrorLevel, "joblock: could not move task %q to its key's backlog, so asynq will recover it: %v", a.ID, err)
		return
	}
	d.server.waiters.add(waitRequest{queue: a.Queue, locks: p.locks, forHead: isHead, missedTurns: a.MissedTurns})
}

// repeat rides out an outage of Redis, until the Server's time to shut down is up.
func (d *dispatcher) repeat(write func() error) error {
	for began := time.Now(); ; {
		err := write()
		if err == nil || errors.Is(err, redis.ErrClosed) || time.Since(began) > repeatFor {
			return err
		}
		if !timing.Sleep(d.server.finishing, repeatPause) {
			return err
		}
	}
}

// Unrecognized fails safe: asynq's calls go to Redis unchanged, and tasks wait in their slots.
func (d *dispatcher) Unrecognized(foundNoTask bool) {
	d.server.stopSteppingAside("this version of asynq does not call Redis as v0.26 does")
	if foundNoTask {
		timing.Sleep(d.server.serving, d.checkInterval/time.Duration(len(d.consumers)))
	}
}
