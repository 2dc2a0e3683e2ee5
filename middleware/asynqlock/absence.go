package asynqlock

import (
	"bytes"
	"errors"
	"fmt"
	"time"

	"github.com/hibiken/asynq"
)

// ErrSteppedAside is what a lock middleware on a [Server] returns, to the
// middleware around it, for a task that is to come back later. It is no failure,
// and the task comes back whatever that middleware makes of it.
var ErrSteppedAside = errors.New("joblock: stepped aside")

// An absence is the error that asynq gets for a task that steps aside. asynq
// stores its text in the same script that moves the task, so there is no
// instant at which a crash could leave the task without it.
type absence struct {
	key    string
	since  time.Time // when the task first waited for the key
	until  time.Time // when its WaitAtMost ends, if it has one
	backBy time.Time // when any server may bring it back
	why    string
}

const (
	absenceFormat = "joblock: stepped aside for key %q, waiting since %s and back by %s (%s)"
	absenceTime   = "2006-01-02T15:04:05.000Z07:00"
)

func (a *absence) Error() string {
	return fmt.Sprintf(absenceFormat, a.key, a.since.UTC().Format(absenceTime), a.backBy.UTC().Format(absenceTime), a.why)
}

// lastAbsence returns the absence that ended the task's last visit, if one did.
func lastAbsence(info *asynq.TaskInfo) (a absence, ok bool) {
	var since, backBy string
	if n, _ := fmt.Sscanf(info.LastErr, absenceFormat, &a.key, &since, &backBy); n < 3 {
		return a, false
	}
	var errSince, errBackBy error
	a.since, errSince = time.Parse(absenceTime, since)
	a.backBy, errBackBy = time.Parse(absenceTime, backBy)
	return a, errSince == nil && errBackBy == nil
}

// waitingMark stands before the result of a task that has no retry left, for as
// long as it waits. asynq archives such a task if its worker dies, and replaces
// its last error; the mark tells it from one whose handler had begun.
var waitingMark = []byte("joblock: waiting for a key\n")

// shelved reports whether the task is out of its queue only because it waited,
// and if so by when it should be back. A task in the archive with retries left
// was put there by an operator.
func shelved(info *asynq.TaskInfo) (backBy time.Time, ok bool) {
	a, aside := lastAbsence(info)
	switch {
	case info.State == asynq.TaskStateRetry:
		return a.backBy, aside
	case info.State != asynq.TaskStateArchived || info.Retried < info.MaxRetry:
		return time.Time{}, false
	case info.LastErr == asynq.ErrLeaseExpired.Error():
		return time.Time{}, bytes.HasPrefix(info.Result, waitingMark)
	}
	return a.backBy, aside
}
