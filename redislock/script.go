package redislock

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/joblock/joblock/locker"
)

var (
	//go:embed epoch.lua
	epochSource string
	//go:embed lines.lua
	linesSource string

	batchScript = redis.NewScript(epochSource + linesSource)
)

// What lines.lua says of a claim. Any other number means that it is waiting,
// and is the milliseconds until a claim ahead may run out.
const (
	codeHeld = -1 - iota
	codeBusy
	codePaused
	codeLost
	codeRevoked
)

const (
	headerArgs = 8
	opArgs     = 4

	// A primary that had replicas, went unheard for doubtAfter and then has
	// none may have been frozen and replaced. It is not believed for as long
	// as Sentinel may take to demote it.
	doubtAfter = 3 * time.Second
	doubtFor   = 30 * time.Second
)

// A reply is the script's answer to a batch.
type reply struct {
	epoch, fence int64
	pause        time.Duration // what is left of it
	replicas     int64
	silent       bool
	results      []int64

	term    locker.Term
	unacked error // why the grants and renewals in results do not count
}

// A view is what a session remembers of the server between batches.
type view struct {
	mu           sync.Mutex
	epoch, fence int64
	replicated   bool
	heard        time.Time
	doubtUntil   time.Time
}

// run applies a batch: args has room for the header, and then the operations.
// If any of them must survive a failover, acked waits for a replica.
func (s *session) run(ctx context.Context, sequence int64, args []any, acked bool) (r reply, err error) {
	acked = acked && !s.store.withoutAck
	leastPause := locker.DefaultTTL
	if s.store.disposable {
		leastPause = 0
	}
	for {
		s.view.mu.Lock()
		copy(args, []any{s.cfg.ID, s.cfg.Holder, s.server.channel, s.cfg.TTL.Milliseconds() + 1, leastPause.Milliseconds(), s.view.epoch, s.view.fence, sequence})
		wait := acked && s.view.replicated
		s.view.mu.Unlock()

		sent := time.Now()
		var numbers []int64
		var acks int64
		err = s.server.on(ctx, func(client *redis.Client) (err error) {
			if wait {
				numbers, acks, err = s.evalAndWait(ctx, client, args)
				return err
			}
			numbers, err = batchScript.Run(ctx, client, s.keys, args...).Int64Slice()
			return err
		})
		if err != nil {
			return r, err
		}
		r = reply{
			epoch: numbers[0], fence: numbers[1], pause: time.Duration(numbers[2]) * time.Millisecond,
			replicas: numbers[3], silent: numbers[4] == 1, results: numbers[5:],
			term: locker.Term{Until: sent.Add(s.cfg.TTL), TTL: s.cfg.TTL},
		}
		doubted := s.learn(r)
		switch {
		case !acked || acks > 0:
		case r.replicas > 0 && !wait:
			continue // replicas have come; the batch is safe to repeat
		case r.replicas > 0 || doubted:
			r.unacked = errors.New("no Redis replica acknowledges writes, so this primary may have been cut off or replaced")
		case r.silent:
			r.unacked = fmt.Errorf("the Redis replicas fell silent, so this primary may have been cut off; if they are gone for good, run HDEL %q silent", s.server.hash)
		}
		return r, nil
	}
}

// evalAndWait sends the script and WAIT down one connection.
func (s *session) evalAndWait(ctx context.Context, client *redis.Client, args []any) (numbers []int64, acks int64, err error) {
	for _, eval := range []func(context.Context, redis.Scripter, []string, ...any) *redis.Cmd{batchScript.EvalSha, batchScript.Eval} {
		pipe := client.Pipeline()
		script := eval(ctx, pipe, s.keys, args...)
		wait := pipe.Do(ctx, "WAIT", 1, s.cfg.Timeout.Milliseconds()/2)
		if _, err = pipe.Exec(ctx); err == nil {
			acks, _ = wait.Int64()
			numbers, err = script.Int64Slice()
		}
		if !redis.HasErrorPrefix(err, "NOSCRIPT") { // Script.Run does not recover from it in a pipeline
			break
		}
	}
	return numbers, acks, err
}

// learn takes in a reply, and reports whether the server is in doubt.
func (s *session) learn(r reply) bool {
	v, now := &s.view, time.Now()
	v.mu.Lock()
	first, renewed := v.epoch == 0, r.epoch > v.epoch
	switch {
	case renewed || r.replicas > 0:
		v.doubtUntil = time.Time{}
	case v.replicated && now.Sub(v.heard) > doubtAfter:
		v.doubtUntil = now.Add(doubtFor)
	}
	v.epoch, v.fence = max(v.epoch, r.epoch), max(v.fence, r.fence)
	v.replicated, v.heard = r.replicas > 0, now
	doubted := now.Before(v.doubtUntil)
	v.mu.Unlock()

	if renewed && r.pause > 0 {
		s.cfg.Logger.Warn("joblock: Redis has just started, been promoted or lost data, and may have forgotten running jobs; new locks wait until those have taken their leases up again",
			"hash", s.server.hash, "pause", r.pause)
	}
	if renewed && !first {
		s.cfg.Recheck()
	}
	return doubted
}
