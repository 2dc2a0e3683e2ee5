package redislock

import (
	"context"
	_ "embed"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
)

var (
	//go:embed sweep.lua
	sweepSource string
	sweepScript = redis.NewScript(sweepSource)
)

// sweep deletes what dead processes left in one page of the hash. The next page
// follows at once if much of this one was dead, and otherwise after a lease time.
func (s *session) sweep(ctx context.Context) (pause time.Duration) {
	var seen, deleted int64
	_ = s.server.withPrimary(ctx, func(client *redis.Client) error { // renewal reports a server's trouble
		page, err := sweepScript.Run(ctx, client, []string{s.server.hash}, s.sweepCursor).Slice()
		if err != nil || len(page) != 3 {
			return err
		}
		counts, err := integers(page[1:])
		if err == nil {
			s.sweepCursor, seen, deleted = fmt.Sprint(page[0]), counts[0], counts[1]
		}
		return err
	})
	if deleted*10 > seen {
		return 0
	}
	return s.cfg.TTL
}
