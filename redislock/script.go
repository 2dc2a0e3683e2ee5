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
	//go:embed quick.lua
	quickSource string
	//go:embed lines.lua
	linesSource string

	batchSource = epochSource + quickSource + linesSource
	batchScript = redis.NewScript(batchSource)
)

const (
	headerArgs = 15 // four of EVALSHA, eight of epoch.lua and three of quick.lua

	// retryWithin is less than go-redis spends on one refused dial.
	retryWithin = 250 * time.Millisecond
)

// A reply is the script's answer to a batch.
type reply struct {
	epoch, fence int64
	pause        time.Duration // what is left of it
	replicas     int64
	silent       bool
	unacked      error // why the batch's grants and renewals do not count
}

// run applies a batch, and sets the result of each op. If any of them must
// survive a failover, acked waits for a replica.
func (s *session) run(ctx context.Context, sequence int64, ops []*op, acked bool) (r reply, err error) {
	ops, args := arrange(ops)
	acked = acked && !s.store.withoutAck
	leastPause := locker.DefaultTTL
	if s.store.disposable {
		leastPause = 0
	}
	for {
		s.view.mu.Lock()
		copy(args, []any{
			"evalsha", batchScript.Hash(), 1, s.server.hash,
			&s.field, &s.cfg.Holder, &s.server.channel, sequence, s.cfg.TTL.Milliseconds() + 1, leastPause.Milliseconds(), s.view.epoch, s.view.fence,
		})
		wait := acked && s.view.replicated
		s.view.mu.Unlock()

		sent := time.Now()
		var numbers []int64
		var acks int64
		err = s.server.on(ctx, func(client *redis.Client) (err error) {
			numbers, acks, err = s.eval(ctx, client, args, wait)
			return err
		})
		if err != nil {
			return r, err
		}
		r = reply{
			epoch: numbers[0], fence: numbers[1], pause: time.Duration(numbers[2]) * time.Millisecond,
			replicas: numbers[3], silent: numbers[4] == 1,
		}
		term := locker.Term{Until: sent.Add(s.cfg.TTL), TTL: s.cfg.TTL}
		for _, o := range ops {
			o.result = result{code: codeHeld, number: numbers[5], pause: r.pause, term: term}
		}
		for told := range slices.Chunk(numbers[6:], 3) {
			o := ops[told[0]-1]
			o.result.code, o.result.number = told[1], told[2]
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

// eval sends the script, and WAIT if asked, down one connection. Even a lone
// script goes as a pipeline: go-redis keeps a pool for those, so handlers that
// use up the main one cannot starve renewal.
func (s *session) eval(ctx context.Context, client *redis.Client, args []any, wait bool) (numbers []int64, acks int64, err error) {
	pipe, script := client.Pipeline(), redis.NewCmd(ctx, args...)
	_ = pipe.Process(ctx, hastyCmd{script, time.Now()}) // only queues
	var acked *redis.Cmd
	if wait {
		acked = pipe.Do(ctx, "wait", 1, s.cfg.Timeout.Milliseconds()/2)
	}
	_, err = pipe.Exec(ctx)
	if redis.HasErrorPrefix(err, "NOSCRIPT") && args[0] != "eval" {
		args[0], args[1] = "eval", batchSource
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

// A hastyCmd lets go-redis repeat it only after a quick failure, such as a stale
// connection. Repeating a slow one would run into the deadline, whose error
// would then hide the cause.
type hastyCmd struct {
	*redis.Cmd
	sent time.Time
}

func (c hastyCmd) NoRetry() bool { return time.Since(c.sent) > retryWithin }
