package redislock

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/joblock/joblock/locker"
)

var (
	//go:embed epoch.lua
	epochSource string
	//go:embed line.lua
	lineSource string
	//go:embed batch.lua
	batchSource string

	scriptSource = epochSource + lineSource + batchSource
	scriptHash   = redis.NewScript(scriptSource).Hash()
)

// retryWithin is less than go-redis spends on one refused dial.
const retryWithin = 250 * time.Millisecond

// An op is one operation of a batch.
type op struct {
	verb, field string
	claim       string // its name
	limit       int
	fenceOrMark int64 // a renewal's fence, or the time to raise a mark to
}

func (o op) action() string { return fmt.Sprint(o.verb, " ", o.limit, " ", o.fenceOrMark) }

// A status is what the script says of a claim. line.lua has the same list.
type status int64

const (
	statusHeld status = iota + 1
	statusWaiting
	statusBusy
	statusPaused
	statusLost
	statusRevoked
)

type result struct {
	status            status
	fenceOrMark       int64 // a fence or a mark
	retryAfter, pause time.Duration
	term              locker.Term
	now               time.Time // by the server's clock
}

// A reply is the script's answer to a batch.
type reply struct {
	epoch, fence int64
	pause        time.Duration // what is left of it
	replicas     int64
	silent       bool
	results      []result
	unacked      error // why the batch's grants and renewals do not count
}

// run applies a batch. If any of it must survive a failover, needsAck waits for a replica.
func (s *session) run(ctx context.Context, sequence int64, ops []op, needsAck bool) (reply, error) {
	needsAck = needsAck && !s.store.withoutAck
	for {
		known := s.view.current()
		wait := needsAck && known.replicated
		sent := time.Now()
		var numbers []int64
		var acks int64
		err := s.server.withPrimary(ctx, func(client *redis.Client) (err error) {
			numbers, acks, err = s.eval(ctx, client, s.arguments(sequence, known, ops), wait)
			return err
		})
		if err != nil {
			return reply{}, err
		}
		r := parseReply(numbers, len(ops), locker.Term{Until: sent.Add(s.cfg.TTL), TTL: s.cfg.TTL})
		suspect := s.updateView(r)
		switch {
		case !needsAck || acks > 0:
		case r.replicas > 0 && !wait:
			continue // replicas have come; the batch is safe to repeat
		case r.replicas > 0 || suspect:
			r.unacked = errors.New("no Redis replica acknowledges writes, so this primary may have been cut off or replaced")
		case r.silent:
			r.unacked = fmt.Errorf("the Redis replicas fell silent, so this primary may have been cut off; if they are gone for good, run HDEL %q silent", s.server.hash)
		}
		return r, nil
	}
}

// arguments returns the whole command, as readRequest in batch.lua takes it.
func (s *session) arguments(sequence int64, known serverState, ops []op) []any {
	leastPause := locker.DefaultTTL
	if s.store.disposable {
		leastPause = 0
	}
	args := []any{
		"evalsha", scriptHash, 1, s.server.hash, &s.field, &s.cfg.Holder, &s.server.channel,
		sequence, s.cfg.TTL.Milliseconds() + 1, leastPause.Milliseconds(), known.epoch, known.fence,
	}
	header := len(args)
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

// parseReply reads what batch.lua returns, which lists no result for an uncontended operation.
func parseReply(numbers []int64, ops int, term locker.Term) reply {
	r := reply{epoch: numbers[0], fence: numbers[1], pause: time.Duration(numbers[2]) * time.Millisecond, replicas: numbers[3], silent: numbers[4] == 1}
	uncontended := result{status: statusHeld, fenceOrMark: numbers[6], term: term, now: time.UnixMicro(numbers[5]), pause: r.pause}
	r.results = slices.Repeat([]result{uncontended}, ops)
	for listed := range slices.Chunk(numbers[7:], 4) {
		result := &r.results[listed[0]-1]
		result.status, result.fenceOrMark, result.retryAfter = status(listed[1]), listed[2], time.Duration(listed[3])*time.Millisecond
	}
	return r
}

// eval sends the script, and WAIT if asked, down one connection. Even a lone
// script goes as a pipeline: go-redis keeps a pool for those, so handlers that
// use up the main one cannot starve renewal.
func (s *session) eval(ctx context.Context, client *redis.Client, args []any, wait bool) (numbers []int64, acks int64, err error) {
	pipe, script := client.Pipeline(), redis.NewCmd(ctx, args...)
	_ = pipe.Process(ctx, noSlowRetry{script, time.Now()}) // only queues
	var acked *redis.Cmd
	if wait {
		acked = pipe.Do(ctx, "wait", 1, s.cfg.Timeout.Milliseconds()/2)
	}
	_, err = pipe.Exec(ctx)
	if redis.HasErrorPrefix(err, "NOSCRIPT") && args[0] != "eval" {
		args[0], args[1] = "eval", scriptSource
		return s.eval(ctx, client, args, wait)
	}
	if err != nil {
		return nil, 0, err
	}
	if wait {
		acks, _ = acked.Int64() // anything but a number is no acknowledgement
	}
	numbers, err = script.Int64Slice()
	return numbers, acks, err
}

// noSlowRetry lets go-redis repeat a command only after a quick failure, such as
// a stale connection. Repeating a slow one would run into the deadline, whose
// error would then hide the cause.
type noSlowRetry struct {
	*redis.Cmd
	sent time.Time
}

func (c noSlowRetry) NoRetry() bool { return time.Since(c.sent) > retryWithin }
