package redislock_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/redislock"
)

// A replyEditor changes each script's reply.
type replyEditor func([]any) []any

func (replyEditor) DialHook(next redis.DialHook) redis.DialHook { return next }

func (edit replyEditor) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		defer edit.apply(cmd)
		return next(ctx, cmd)
	}
}

func (edit replyEditor) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		defer edit.apply(cmds[0])
		return next(ctx, cmds)
	}
}

func (edit replyEditor) apply(cmd redis.Cmder) {
	script, isGeneric := cmd.(interface {
		Slice() ([]any, error)
		SetVal(any)
	})
	if !isGeneric || cmd.Name() != "eval" && cmd.Name() != "evalsha" {
		return
	}
	if items, err := script.Slice(); err == nil {
		script.SetVal(edit(items))
	}
}

func TestNumbersMayComeAsFloatsOrText(t *testing.T) {
	for name, convert := range map[string]func(int64) any{
		"floats": func(n int64) any { return float64(n) },
		"text":   func(n int64) any { return fmt.Sprint(float64(n)) },
	} {
		t.Run(name, func(t *testing.T) {
			client := newClient(t)
			require.NoError(t, client.HSet(t.Context(), hash, "x:dead", 1).Err())
			client.AddHook(replyEditor(func(items []any) []any {
				for i, item := range items {
					if n, isNumber := item.(int64); isNumber {
						items[i] = convert(n)
					}
				}
				return items
			}))
			s := openSession(t, redislock.New(client))
			assert.True(t, renews(t, s, hold(t, s, 1)))
			assert.Eventually(t, func() bool { return !client.HExists(t.Context(), hash, "x:dead").Val() }, time.Minute, time.Millisecond)
		})
	}
}

func TestMalformedReplyIsRefused(t *testing.T) {
	for name, edit := range map[string]replyEditor{
		"empty":           func([]any) []any { return nil },
		"cut short":       func(items []any) []any { return items[:len(items)-1] },
		"not a number":    func(items []any) []any { return append(items[1:], []any{}) },
		"unknown request": func(items []any) []any { return append(items, int64(7), int64(1), int64(1), int64(1)) },
	} {
		client := newClient(t)
		client.AddHook(edit)
		_, err := locker.Open(t.Context(), redislock.New(client))
		assert.ErrorIs(t, err, locker.ErrRefused, name)
	}
}

func TestShortReplyToTheSweepIsIgnored(t *testing.T) {
	client := newClient(t)
	swept := make(chan struct{}, 1)
	client.AddHook(replyEditor(func(items []any) []any {
		if len(items) != 3 {
			return items
		}
		swept <- struct{}{}
		return nil
	}))
	openSession(t, redislock.New(client))
	<-swept
}
