package redislock

import (
	"context"
	_ "embed"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/joblock/joblock/internal/batch"
	"github.com/joblock/joblock/locker"
)

//go:embed record.lua
var recordSource string

// recordsHash is in the same Cluster slot as the locks, and apart from them so as not to slow their scans.
func (s *server) recordsHash() string { return s.hash + ":jobs" }

// SwapRecord waits for no replica. The mark, which does, is what keeps a tick from running twice.
func (s *session) SwapRecord(ctx context.Context, r locker.Record) (locker.Record, error) {
	return s.records.Do(ctx, r)
}

func (s *session) sendRecords(ctx context.Context, calls []*batch.Call[locker.Record, locker.Record]) error {
	var args []any
	for _, c := range calls {
		text := ""
		if r := c.Req; r.Version > 0 {
			text = fmt.Sprintf("%d %d %s", r.Version, r.KeepUntil.UnixMilli(), r.Data)
		}
		args = append(args, c.Req.Key, text)
	}
	return s.server.withPrimary(ctx, func(client *redis.Client) error {
		pipe := client.Pipeline() // for its pool; see eval
		script := pipe.Eval(ctx, recordSource, []string{s.server.recordsHash()}, args...)
		if _, err := pipe.Exec(ctx); err != nil {
			return err
		}
		texts, err := script.StringSlice()
		if err != nil || len(texts) != len(calls) {
			return errMalformed(script.Val())
		}
		for i, c := range calls {
			c.Res = parseRecord(c.Req.Key, texts[i])
		}
		return nil
	})
}

func (s *session) Records(ctx context.Context, prefix string) (records []locker.Record, err error) {
	err = s.server.withPrimary(ctx, func(client *redis.Client) error {
		fields, err := scan(ctx, client, s.server.recordsHash(), pattern(prefix))
		for key, text := range fields {
			if strings.HasPrefix(key, prefix) {
				records = append(records, parseRecord(key, text))
			}
		}
		return err
	})
	return records, err
}

// parseRecord gives the version 0 for text that is no record.
func parseRecord(key, text string) locker.Record {
	versionText, rest, _ := strings.Cut(text, " ")
	keepText, data, _ := strings.Cut(rest, " ")
	version, _ := strconv.ParseInt(versionText, 10, 64)
	keepUntil, _ := strconv.ParseInt(keepText, 10, 64)
	return locker.Record{Key: key, Version: version, Data: []byte(data), KeepUntil: time.UnixMilli(keepUntil)}
}
