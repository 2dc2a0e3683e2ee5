package redislock

import (
	"context"
	_ "embed"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/joblock/joblock/locker"
)

var (
	//go:embed sweep.lua
	sweepSource string
	//go:embed sweeprecords.lua
	sweepRecordsSource string

	sweepScript        = redis.NewScript(sweepSource)
	sweepRecordsScript = redis.NewScript(sweepRecordsSource)
)

// sweepPage is how many fields the scripts ask for.
const sweepPage = 200

// sweeper returns a step that has script sweep one page of a hash. The next page follows
// at once if much of this one was dead, soon if it had little but marks, and otherwise
// after a lease time.
func (s *session) sweeper(script *redis.Script, keys ...string) func(context.Context) time.Duration {
	cursor := "0"
	return func(ctx context.Context) (pause time.Duration) {
		var seen, deleted int64
		_ = s.server.withPrimary(ctx, func(client *redis.Client) error { // renewal reports a server's trouble
			page, err := script.Run(ctx, client, keys, cursor, locker.RecordLife.Milliseconds()).Slice()
			if err != nil || len(page) != 3 {
				return err
			}
			counts, err := integers(page[1:])
			if err == nil {
				cursor, seen, deleted = fmt.Sprint(page[0]), counts[0], counts[1]
			}
			return err
		})
		switch {
		case deleted*10 > seen:
			return 0
		case cursor != "0" && seen < sweepPage/10:
			return s.cfg.TTL / 20
		}
		return s.cfg.TTL
	}
}
