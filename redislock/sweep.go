package redislock

import (
	"context"
	_ "embed"
	"time"

	"github.com/redis/go-redis/v9"
)

var (
	//go:embed sweep.lua
	sweepSource string
	sweepScript = redis.NewScript(sweepSource)
)

// sweep deletes what dead processes left, until ctx ends: a page each lease
// time, and on without a break while much of each page is dead. It starts at
// once, or short-lived processes would never do their share.
func (s *session) sweep(ctx context.Context) {
	cursor := "0"
	for ctx.Err() == nil {
		var seen, deleted int64
		_ = s.server.on(ctx, func(client *redis.Client) error { // renewal reports a server's trouble
			page, err := sweepScript.Run(ctx, client, []string{s.server.hash}, cursor).Slice()
			if err == nil {
				cursor, seen, deleted = page[0].(string), page[1].(int64), page[2].(int64)
			}
			return err
		})
		if deleted*10 > seen {
			continue
		}
		select {
		case <-time.After(s.cfg.TTL):
		case <-ctx.Done():
		}
	}
}
