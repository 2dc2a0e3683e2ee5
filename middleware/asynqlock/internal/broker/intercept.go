package broker

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

// An interceptor is a Redis client whose script calls go to a function.
type interceptor struct {
	redis.UniversalClient
	handle func(context.Context, Call) *redis.Cmd
}

// EvalSha makes go-redis fall back on Eval, which has the script's source.
func (interceptor) EvalSha(context.Context, string, []string, ...any) *redis.Cmd {
	return redis.NewCmdResult(nil, redis.ErrNoScript)
}

func (i interceptor) Eval(ctx context.Context, source string, keys []string, args ...any) *redis.Cmd {
	return i.handle(ctx, Call{source: source, keys: keys, args: args})
}

// A Dispatcher answers the calls with which an asynq server starts and ends tasks.
type Dispatcher interface {
	// Dequeue returns nil if the queue has no task. It is called from one goroutine.
	Dequeue(queue *Queue, call Call) (*Task, error)
	// Finish ends an attempt, as done, completed, retried, archived or requeued.
	Finish(ctx context.Context, queue *Queue, id string, call Call) error
	// Unrecognized follows each call that moves tasks in or out of slots and has
	// been sent unchanged. After the first of them, every call is.
	Unrecognized(foundNoTask bool)
}

// Intercept returns the client for an asynq server of these queues.
func Intercept(client redis.UniversalClient, queues []*Queue, d Dispatcher) redis.UniversalClient {
	r := &router{client: client, dispatcher: d, byActiveKey: map[string]*Queue{}, byScheduledKey: map[string]*Queue{}}
	for _, q := range queues {
		r.byActiveKey[q.prefix+"active"] = q
		r.byScheduledKey[q.prefix+"scheduled"] = q
	}
	return interceptor{client, r.route}
}

// A router tells a server's calls apart by their keys and arguments.
type router struct {
	client                      redis.UniversalClient
	dispatcher                  Dispatcher
	byActiveKey, byScheduledKey map[string]*Queue
	bypassed                    atomic.Bool
}

func (r *router) route(ctx context.Context, call Call) *redis.Cmd {
	for _, key := range call.keys {
		if q, ok := r.byActiveKey[key]; ok {
			return r.routeSlotCall(ctx, q, call)
		}
		if q, ok := r.byScheduledKey[key]; ok && q.isForward(call) && !r.bypassed.Load() {
			return q.runAround(ctx, "forward", call)
		}
	}
	return call.forwardTo(ctx, r.client)
}

func (r *router) routeSlotCall(ctx context.Context, q *Queue, call Call) *redis.Cmd {
	if !r.bypassed.Load() {
		if q.isDequeue(call) {
			task, err := r.dispatcher.Dequeue(q, call)
			if task == nil && err == nil {
				err = redis.Nil
			}
			if err != nil {
				return redis.NewCmdResult(nil, err)
			}
			return redis.NewCmdResult(task.message, nil)
		}
		if id, ok := q.finishedTask(call); ok {
			return redis.NewCmdResult("OK", r.dispatcher.Finish(ctx, q, id, call))
		}
	}
	r.bypassed.Store(true)
	cmd := call.forwardTo(ctx, r.client)
	r.dispatcher.Unrecognized(errors.Is(cmd.Err(), redis.Nil))
	return cmd
}

func (q *Queue) hasKeys(call Call, names ...string) bool {
	return slices.EqualFunc(call.keys, names, func(key, name string) bool { return key == q.prefix+name })
}

func (q *Queue) isDequeue(call Call) bool {
	return q.hasKeys(call, "pending", "paused", "active", "lease") && len(call.args) == 2 && call.args[1] == q.prefix+"t:"
}

func (q *Queue) isForward(call Call) bool {
	return q.hasKeys(call, "scheduled", "pending") && len(call.args) == 4 && call.args[1] == q.prefix+"t:"
}

// finishedTask returns the task whose attempt the call ends, if it is such a call.
func (q *Queue) finishedTask(call Call) (id string, ok bool) {
	if len(call.args) > 0 {
		id, ok = call.args[0].(string)
	}
	return id, ok && slices.Contains(call.keys, q.prefix+"t:"+id) && slices.Contains(call.keys, q.prefix+"lease")
}
