package asynqlock

import (
	"context"
	"strings"
	"time"

	"github.com/hibiken/asynq"
)

// tickMark parts the entry's name from the tick in a task's ID. The ID is the
// only part of a task, but for its queue, that a handler's context carries.
const tickMark = "@tick:"

type tickKey struct{}

// Tick returns, in a handler, the tick at which a [Scheduler] enqueued the
// task, in UTC. It is the same on each retry, however late the task runs. For
// any other task it returns false.
func Tick(ctx context.Context) (time.Time, bool) {
	if tick, ok := ctx.Value(tickKey{}).(time.Time); ok {
		return tick, true
	}
	id, _ := asynq.GetTaskID(ctx)
	i := strings.LastIndex(id, tickMark)
	if i < 0 {
		return time.Time{}, false
	}
	tick, err := time.Parse(time.RFC3339Nano, id[i+len(tickMark):])
	return tick, err == nil
}

// WithTick returns a context for which [Tick] returns tick, for tests of handlers.
func WithTick(ctx context.Context, tick time.Time) context.Context {
	return context.WithValue(ctx, tickKey{}, tick)
}

func tickTaskID(name string, tick time.Time) string {
	return name + tickMark + tick.UTC().Format(time.RFC3339Nano)
}
