package broker

import (
	"context"
	"embed"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

//go:embed lua/*.lua
var luaFiles embed.FS

// A Call is one of asynq's own script calls, on its way to Redis.
type Call struct {
	source string
	keys   []string
	args   []any
}

// A scriptID names a file in lua/, and the source of the asynq script that it calls, if any.
type scriptID struct{ name, asynqSource string }

// scripts holds the *redis.Script for each scriptID that has been used.
var scripts sync.Map

func script(id scriptID) *redis.Script {
	if s, ok := scripts.Load(id); ok {
		return s.(*redis.Script)
	}
	source := id.asynqSource
	if id.name != "" {
		source = fmt.Sprintf("%s\nlocal function asynq(KEYS, ARGV)\n%s\nend\n%s\nreturn %s(unpack(ARGV, 2))",
			luaFile("queue"), id.asynqSource, luaFile(id.name), id.name)
	}
	s := redis.NewScript(source)
	scripts.Store(id, s)
	return s
}

func luaFile(name string) []byte {
	source, err := luaFiles.ReadFile("lua/" + name + ".lua")
	if err != nil {
		panic(err) // the names are constants
	}
	return source
}

// forwardTo sends the call as asynq made it.
func (c Call) forwardTo(ctx context.Context, client redis.UniversalClient) *redis.Cmd {
	return script(scriptID{asynqSource: c.source}).Run(ctx, client, c.keys, c.args...)
}

// A Queue is one asynq queue.
type Queue struct {
	Name   string
	client redis.UniversalClient
	prefix string
}

// NewQueue does not call Redis.
func NewQueue(client redis.UniversalClient, name string) *Queue {
	return &Queue{Name: name, client: client, prefix: "asynq:{" + name + "}:"}
}

// run calls one of this package's scripts.
func (q *Queue) run(ctx context.Context, name string, args ...any) (*reply, error) {
	routedByQueue := Call{keys: []string{q.prefix + "scheduled"}}
	return readReply(q.runAround(ctx, name, routedByQueue, args...))
}

// runAround calls a script in place of asynq's call, whose arguments follow args.
func (q *Queue) runAround(ctx context.Context, name string, call Call, args ...any) *redis.Cmd {
	return script(scriptID{name, call.source}).Run(ctx, q.client, call.keys, slices.Concat([]any{q.prefix}, args, call.args)...)
}

// A reply is a script's list of values, read in order. A value that is missing,
// or of another type, reads as zero.
type reply struct{ values []any }

func readReply(cmd *redis.Cmd) (*reply, error) {
	values, err := cmd.Slice()
	return &reply{values}, err
}

func (r *reply) isEmpty() bool { return len(r.values) == 0 }

func next[T int64 | string](r *reply) (value T) {
	if !r.isEmpty() {
		value, _ = r.values[0].(T)
		r.values = r.values[1:]
	}
	return value
}

func (r *reply) text() string            { return next[string](r) }
func (r *reply) number() int64           { return next[int64](r) }
func (r *reply) flag() bool              { return r.number() == 1 }
func (r *reply) duration() time.Duration { return time.Duration(r.number()) * time.Microsecond }

func toArgs(texts []string) []any {
	args := make([]any, len(texts))
	for i, text := range texts {
		args[i] = text
	}
	return args
}
