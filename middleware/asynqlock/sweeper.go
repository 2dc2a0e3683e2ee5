package asynqlock

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hibiken/asynq"

	"github.com/joblock/joblock/internal/timing"
	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/middleware/asynqlock/internal/broker"
)

const (
	sweepInterval = time.Second
	// maxSweepCalls bounds one sweep's load on Redis to about 2,000 backlogs.
	maxSweepCalls = 20
	haltReminder  = time.Minute

	rescueInterval = 10 * time.Second
	rescueDelay    = 5 * time.Second
	rescueOverlap  = time.Minute // allows for the workers' clocks
)

// newestLocker is that of the process's newest middleware. A Server learns its
// Lockers from the tasks that it runs, and one that starts on a halted key may
// run none.
var newestLocker atomic.Pointer[locker.Locker]

// A sweeper looks after the backlogs and sequences of a Server's queues when
// nothing else moves them, and reports on them.
type sweeper struct {
	server    *Server
	lockers   sync.Map // the set of each *locker.Locker that a middleware has used
	hasLocker atomic.Bool
}

// reportTo has the Locker's observer told of the backlogs from now on.
func (s *sweeper) reportTo(l *locker.Locker) {
	if _, known := s.lockers.Load(l); !known {
		s.lockers.Store(l, struct{}{})
		s.hasLocker.Store(true)
	}
}

// keepSweeping leaves failures to asynq's own log: they mean that Redis is away.
func (s *sweeper) keepSweeping(ctx context.Context, queue *broker.Queue) {
	var reminded time.Time
	likelyLocker := newestLocker.Load()
	timing.Repeat(ctx, func(ctx context.Context) time.Duration {
		swept, err := s.sweep(ctx, queue)
		if err != nil {
			s.server.log.printf(asynq.DebugLevel, "joblock: could not sweep queue %q: %v", queue.Name, err)
			return sweepInterval
		}
		if swept.Halted > 0 && time.Since(reminded) > haltReminder {
			reminded = time.Now()
			s.server.log.printf(asynq.ErrorLevel, "joblock: halted keys in queue %q: %d; 'joblock backlog' names the archived task of each", queue.Name, swept.Halted)
		}
		if swept.Halted > 0 && !s.hasLocker.Load() && likelyLocker != nil {
			s.reportTo(likelyLocker)
		}
		event := locker.Event{Kind: locker.EventBacklog, Queue: queue.Name, Waiting: swept.Waiting, Duration: swept.OldestAge, Halted: swept.Halted}
		for l := range s.lockers.Range {
			l.(*locker.Locker).Observe(ctx, event)
		}
		return sweepInterval
	})
}

// sweep does not wake its own Server for the tasks that it offers. If this is the
// one that is cut off from the store, it would be first to them every time.
func (s *sweeper) sweep(ctx context.Context, queue *broker.Queue) (swept broker.Swept, err error) {
	asked := time.Now()
	empty, err := queue.Attend(ctx, s.server.waiters.inLine(queue))
	if err != nil {
		return swept, err
	}
	for _, backlog := range empty {
		s.server.waiters.drop(queue, backlog, asked)
	}

	for range maxSweepCalls {
		if swept, err = queue.Sweep(ctx); err != nil {
			return swept, err
		}
		for _, halt := range swept.NewHalts {
			s.server.log.printf(asynq.ErrorLevel, "joblock: key %q of queue %q is halted until its archived task %q is run or deleted", halt.Key, queue.Name, halt.TaskID)
		}
		if !swept.More {
			break
		}
	}
	if swept.Waiting > 0 || swept.Halted > 0 {
		err = queue.Register(ctx)
	}
	return swept, err
}

// keepRescuing finds the tasks that a worker of the first release has left in the
// archive. Such a worker may die at any time during a rolling deploy. One that
// lives is given a few seconds to bring its tasks back itself.
func (s *sweeper) keepRescuing(ctx context.Context, queue *broker.Queue) {
	from := time.Unix(0, 0)
	timing.Repeat(ctx, func(ctx context.Context) time.Duration {
		to := time.Now().Add(-rescueDelay)
		if err := queue.RescueFormat1(ctx, from, to); err != nil {
			s.server.log.printf(asynq.DebugLevel, "joblock: could not read the archive of queue %q: %v", queue.Name, err)
		} else {
			from = to.Add(-rescueOverlap)
		}
		return rescueInterval
	})
}
