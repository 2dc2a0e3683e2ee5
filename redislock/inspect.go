package redislock

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/redis/go-redis/v9"

	"github.com/joblock/joblock/locker"
)

func (s *session) List(ctx context.Context, prefix string) ([]locker.Entry, error) {
	var entries []locker.Entry
	err := s.server.withPrimary(ctx, func(client *redis.Client) error {
		now, err := client.Time(ctx).Result()
		if err != nil {
			return err
		}
		lines := map[string]string{} // a scan may return a field twice
		for cursor, more := uint64(0), true; more; more = cursor != 0 {
			var page []string
			page, cursor, err = client.HScan(ctx, s.server.hash, cursor, pattern(prefix), 2000).Result()
			if err != nil {
				return err
			}
			for pair := range slices.Chunk(page, 2) {
				lines[pair[0]] = pair[1]
			}
		}
		for field, line := range lines {
			for row := range strings.Lines(line) {
				e, expires, err := parseRow(row)
				if err != nil {
					return fmt.Errorf("field %q: %w", field, err)
				}
				e.Key = field[len("k:"):]
				if expires.After(now) && strings.HasPrefix(e.Key, prefix) {
					entries = append(entries, e)
				}
			}
		}
		return s.fillHolders(ctx, client, entries)
	})
	return entries, err
}

// pattern matches the lines of at least the keys that begin with prefix. It ends
// before any byte that is special in a glob, or that miniredis would panic on.
func pattern(prefix string) string {
	if i := strings.IndexFunc(prefix, func(r rune) bool { return r >= utf8.RuneSelf || strings.ContainsRune(`\*?[]`, r) }); i >= 0 {
		prefix = prefix[:i]
	}
	return "k:" + prefix + "*"
}

// parseRow reads a claim as line.lua writes it.
func parseRow(row string) (e locker.Entry, expires time.Time, err error) {
	words := strings.Fields(row)
	if len(words) != 6 {
		return e, expires, fmt.Errorf("malformed claim %q", row)
	}
	var numbers [4]int64
	for i := range numbers {
		if numbers[i], err = strconv.ParseInt(words[1+i], 10, 64); err != nil {
			return e, expires, err
		}
	}
	e = locker.Entry{Fence: numbers[0], Limit: int(numbers[1]), Since: time.UnixMilli(numbers[3]), Held: words[5] != "w", Revoked: words[5] == "r"}
	e.Session, _, _ = strings.Cut(words[0], ".")
	return e, time.UnixMilli(numbers[2]), nil
}

// fillHolders sets each entry's Holder from its session's field.
func (s *session) fillHolders(ctx context.Context, client *redis.Client, entries []locker.Entry) error {
	pipe, fields := client.Pipeline(), map[string]*redis.StringCmd{}
	for _, e := range entries {
		if fields[e.Session] == nil {
			fields[e.Session] = pipe.HGet(ctx, s.server.hash, "s:"+e.Session)
		}
	}
	if _, err := pipe.Exec(ctx); err != nil && !errors.Is(err, redis.Nil) {
		return err
	}
	for i, e := range entries {
		if words := strings.SplitN(fields[e.Session].Val(), " ", 3); len(words) == 3 {
			entries[i].Holder = words[2]
		}
	}
	return nil
}

func (s *session) Weaknesses(ctx context.Context) ([]string, error) {
	var found []string
	note := func(weak bool, what string) {
		if weak {
			found = append(found, what)
		}
	}
	note(s.store.disposable, "the store is Disposable: after a restart or failover, a key can have two holders")
	err := s.server.withPrimary(ctx, func(client *redis.Client) error {
		note(client.Options().PipelinePoolSize < 0, "the client's PipelinePoolSize is negative: handlers that use up its pool starve renewal")
		var refusal redis.Error
		err := client.Publish(ctx, s.server.channel+":"+s.cfg.ID, "").Err()
		if err == nil {
			err = client.PubSubNumSub(ctx, s.server.channel).Err()
		}
		if err != nil && !errors.As(err, &refusal) {
			return err
		}
		note(err != nil || s.cannotSubscribe.Load(), "this user may not use pub/sub: waiters poll, and a process that starts just after a flush cannot notice it")

		info := client.InfoMap(ctx)
		if err := info.Err(); errors.As(err, &refusal) {
			note(true, "this user may not run INFO: the settings cannot be checked, and a replica that is attached later is not waited for")
			return nil
		} else if err != nil {
			return err
		}
		policy := info.Item("Memory", "maxmemory_policy")
		note(strings.HasPrefix(policy, "allkeys") && info.Item("Memory", "maxmemory") != "0",
			"maxmemory-policy is "+policy+": the locks and the marks of ticks can be evicted; use noeviction or a volatile policy")
		note(info.Item("Persistence", "aof_enabled") == "0",
			"appendonly is off: a restart forgets which ticks have run, so the latest can run again")
		if replicas := info.Item("Replication", "connected_slaves"); replicas != "0" && replicas != "" {
			note(s.store.withoutAck, "replica acknowledgement is off: a primary that is cut off goes on renewing leases")
			note(info.Item("Replication", "min_slaves_good_slaves") == "",
				"min-replicas-to-write is 0: a primary whose replica was promoted behind its back goes on serving clients that missed the failover")
		}
		return nil
	})
	return found, err
}
