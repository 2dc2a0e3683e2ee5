package redislock

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/joblock/joblock/locker"
)

var (
	//go:embed epoch.lua
	epochSource string
	//go:embed overflow.lua
	overflowSource string
	//go:embed line.lua
	lineSource string
	//go:embed batch.lua
	batchSource string

	commonScript = newScript(epochSource + overflowSource + lineSource + batchSource)
)

// retryWithin is less than go-redis spends on one refused dial.
const retryWithin = 250 * time.Millisecond

type script struct{ source, hash string }

func newScript(source string) script { return script{source, redis.NewScript(source).Hash()} }

// scriptOf returns a copy of the script that only one namespace uses. A server forgets
// its scripts when it restarts, and does not give them to its replicas. So where
// the script cannot identify the server, its own absence shows a change.
func scriptOf(channel string) script {
	return newScript(fmt.Sprintf("%s-- %x\n", commonScript.source, sha256.Sum256([]byte(channel))))
}

// An op is one operation of a batch.
type op struct {
	verb, field string
	claim       string // its name, or the text of a label
	hasLabel    bool   // that a release must delete
	limit       int
	fenceOrMark int64 // a renewal's fence, or the time to raise a mark to
}

func (o op) action() string { return fmt.Sprint(o.verb, " ", o.limit, " ", o.fenceOrMark) }

// A request is one attempt at a batch.
type request struct {
	sequence int64 // 0 for a renewal
	ops      []op
	known    serverState
	ackWait  time.Duration // how long to wait for the known replicas; 0 for no WAIT
	uncached bool          // the server does not have the script
}

// arguments returns the whole command, as readRequest in batch.lua takes it.
func (s *session) arguments(r request) []any {
	leastPause := locker.DefaultTTL
	if s.store.disposable {
		leastPause = 0
	}
	script := &commonScript
	if r.known.anonymous {
		script = &s.ownScript
	}
	forgotScript := r.uncached && r.known.anonymous && !s.cachesNoScript.Load()
	args := []any{
		"evalsha", &script.hash, 1, s.server.hash, &s.field, &s.cfg.Holder, &s.server.channel,
		r.sequence, s.cfg.TTL.Milliseconds() + 1, leastPause.Milliseconds(), r.known.epoch, r.known.fence, forgotScript,
	}
	if r.uncached {
		args[0], args[1] = "eval", &script.source
	}
	ops, header := r.ops, len(args)
	args = append(args, make([]any, 3*len(ops))...)
	fields, claims, actions := args[header:], args[header+len(ops):], args[header+2*len(ops):]
	firsts := make(map[string]int, len(ops))
	for i := range ops {
		o := &ops[i] // a pointer becomes an argument without an allocation
		fields[i], claims[i], actions[i] = &o.field, &o.claim, &o.verb
		first, isRepeat := firsts[o.field]
		if isRepeat {
			fields[i], actions[first] = first+1, ops[first].action()
		} else {
			firsts[o.field] = i
		}
		if isRepeat || o.limit != 1 || o.fenceOrMark != 0 {
			actions[i] = o.action()
		}
	}
	return args
}

// eval sends the script, and WAIT if asked, down one connection. Even a lone
// script goes as a pipeline: go-redis keeps a pool for those, so handlers that
// use up the main one cannot starve renewal.
func (s *session) eval(ctx context.Context, client *redis.Client, req request) (*reply, error) {
	sent := time.Now()
	pipe, script := client.Pipeline(), redis.NewCmd(ctx, s.arguments(req)...)
	_ = pipe.Process(ctx, noSlowRetry{script, sent}) // only queues
	var wait *redis.Cmd
	if req.ackWait > 0 {
		wait = pipe.Do(ctx, "wait", req.known.acksNeeded, req.ackWait.Milliseconds())
	}
	var info *redis.InfoCmd
	if req.known.anonymous && s.infoWorks {
		info = pipe.InfoMap(ctx, "replication")
	}
	if s.mustReconnect.Swap(false) {
		pipe.Do(ctx, "quit")
	}
	_, err := pipe.Exec(ctx)
	switch {
	case redis.HasErrorPrefix(err, "NOSCRIPT") && !req.uncached:
		req.uncached = true
		return s.eval(ctx, client, req)
	case script.Err() == nil && wait != nil && isNotOffered(wait.Err()):
		return nil, fmt.Errorf("%w: Redis has a replica, and WAIT fails: %w; %s", locker.ErrRefused, wait.Err(), withoutAckHint)
	case err != nil:
		return nil, err
	}
	s.cachesNoScript.Store(req.uncached && req.known.anonymous)

	r, err := parseReply(script.Val(), len(req.ops), sent, s.cfg.TTL)
	if err != nil {
		return nil, err
	}
	if wait != nil {
		r.acks, _ = wait.Int64() // anything but a number is no acknowledgement
	}
	if info != nil && r.anonymous {
		r.acksNeeded = countReplicas(info)
	}
	return r, nil
}

// noSlowRetry lets go-redis repeat a command only after a quick failure, such as
// a stale connection. Repeating a slow one would run into the deadline, whose
// error would then hide the cause.
type noSlowRetry struct {
	*redis.Cmd
	sent time.Time
}

func (c noSlowRetry) NoRetry() bool { return time.Since(c.sent) > retryWithin }
