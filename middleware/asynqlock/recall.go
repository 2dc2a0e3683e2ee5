package asynqlock

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/hibiken/asynq"
)

const (
	recallTick = 50 * time.Millisecond

	// recallLeeway is how long a task that is due is left to its own server.
	// Then asynq's forwarder brings it back, or from the archive, any sweep.
	recallLeeway = 2 * time.Second

	recallsInFlight = 8
)

// keepRecalling brings back the tasks that stepped aside on this server.
func (s *Server) keepRecalling(ctx context.Context) {
	var archives map[string]bool
	for pause(ctx, recallTick) {
		flooded := map[string]bool{}
		for queue := range archives {
			flooded[queue] = s.archiveIsPast(queue, archiveFlood)
		}
		var wanted []absentee
		wanted, archives = s.room.takeWanted(flooded)
		if failed := s.recall(wanted); len(failed) > 0 {
			for _, a := range failed {
				s.room.shelve(a)
			}
			pause(ctx, stalledAfter)
		}
	}
}

// recall puts tasks back in their queues. It stops at an error, and returns
// those that may not be back.
func (s *Server) recall(tasks []absentee) (failed []absentee) {
	for batch := range slices.Chunk(tasks, recallsInFlight) {
		errs := make([]error, len(batch))
		var calls sync.WaitGroup
		for i, a := range batch {
			calls.Go(func() { errs[i] = s.bringBack(a.queue, a.id) })
		}
		calls.Wait()
		if i := slices.IndexFunc(errs, func(err error) bool { return err != nil }); i >= 0 {
			s.warn("bring back a task that stepped aside", errs[i])
			return tasks
		}
		tasks = tasks[len(batch):]
	}
	return nil
}

// bringBack puts a task back in its queue if it is still shelved. It may have
// come back by other means and failed since, and RunTask would revive it.
func (s *Server) bringBack(queue, id string) error {
	if ok, err := s.isShelved(queue, id); !ok {
		return err
	}
	runErr := s.inspector.RunTask(queue, id)
	if runErr == nil {
		return nil
	}
	if ok, err := s.isShelved(queue, id); !ok { // another server was quicker
		return err
	}
	return runErr
}

func (s *Server) isShelved(queue, id string) (bool, error) {
	info, err := s.inspector.GetTaskInfo(queue, id)
	if errors.Is(err, asynq.ErrTaskNotFound) || errors.Is(err, asynq.ErrQueueNotFound) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	_, ok := shelved(info)
	return ok, nil
}

// pause reports whether d passed before ctx ended.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
