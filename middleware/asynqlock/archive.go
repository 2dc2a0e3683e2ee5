package asynqlock

import (
	"context"
	"errors"
	"slices"
	"sort"
	"time"

	"github.com/hibiken/asynq"
)

// asynq deletes the oldest tasks of an archive that reaches archiveCap. So tasks
// stay there only if they find it within archiveRoom, and all leave when other
// failures take it past archiveFlood.
const (
	archiveRoom  = 5_000
	archiveFlood = 7_500
	archiveCap   = 10_000
)

const (
	sweepInterval = 5 * time.Second
	sweepPage     = 200

	// A sweep reads back to the oldest task that the last one left, and this much
	// further, since the tasks' times come from many clocks. Now and then it reads
	// all, since a task that an operator archives carries an older time.
	sweepOverlap   = 30 * time.Second
	fullSweepEvery = 60
)

// keepSweeping brings back tasks that a dead server has left in the archive.
func (s *Server) keepSweeping(ctx context.Context) {
	swept := map[string]time.Time{}
	for n := 0; n == 0 || pause(ctx, sweepInterval); n++ {
		if n%fullSweepEvery == 0 {
			clear(swept)
		}
		for _, queue := range s.queues {
			upTo, err := s.sweep(ctx, queue, swept[queue].Add(-sweepOverlap))
			if err == nil {
				swept[queue] = upTo
			} else if ctx.Err() == nil {
				s.warn("look for waiting tasks in the archive", err)
			}
		}
	}
}

// sweep brings back the overdue tasks among those archived after since, and
// returns the time up to which none is left. It reads from the newest page to
// the oldest, so that a task which moves up as others leave is not missed.
func (s *Server) sweep(ctx context.Context, queue string, since time.Time) (upTo time.Time, err error) {
	now := time.Now()
	pages := sort.Search(archiveCap/sweepPage, func(page int) bool {
		if err != nil {
			return true
		}
		var more bool
		more, err = s.archiveHasMoreThan(queue, page*sweepPage)
		return !more
	})
	if err != nil {
		return since, err
	}

	upTo = now
	flooded := pages*sweepPage > archiveFlood
	for page := pages; page > 0; page-- {
		infos, err := s.inspector.ListArchivedTasks(queue, asynq.PageSize(sweepPage), asynq.Page(page))
		if err := errors.Join(err, ctx.Err()); err != nil {
			return since, err
		}
		for _, info := range infos {
			switch backBy, ok := shelved(info); {
			case !ok:
			case flooded || now.After(backBy):
				if err := s.bringBack(queue, info.ID); err != nil {
					return since, err
				}
			case info.LastFailedAt.Before(upTo):
				upTo = info.LastFailedAt
			}
		}
		if slices.ContainsFunc(infos, func(info *asynq.TaskInfo) bool {
			return !info.LastFailedAt.IsZero() && info.LastFailedAt.Before(since)
		}) {
			break
		}
	}
	return upTo, nil
}

// archiveHasMoreThan reads one task. GetQueueInfo would give the size, but it
// also measures the queue's memory.
func (s *Server) archiveHasMoreThan(queue string, n int) (bool, error) {
	infos, err := s.inspector.ListArchivedTasks(queue, asynq.PageSize(1), asynq.Page(n+1))
	if errors.Is(err, asynq.ErrQueueNotFound) {
		return false, nil
	}
	return len(infos) > 0, err
}

// archiveIsPast takes an archive that cannot be read for a full one.
func (s *Server) archiveIsPast(queue string, n int) bool {
	more, err := s.archiveHasMoreThan(queue, n)
	return more || err != nil
}
