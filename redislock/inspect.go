package redislock

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/redis/go-redis/v9"

	"github.com/joblock/joblock/locker"
)

// A listed is a claim as List finds it.
type listed struct {
	locker.Entry
	name    string
	expires time.Time
}

func (s *session) List(ctx context.Context, prefix string) (entries []locker.Entry, err error) {
	err = s.server.withPrimary(ctx, func(client *redis.Client) error {
		now, err := client.Time(ctx).Result()
		if err != nil {
			return err
		}
		fields, err := scan(ctx, client, s.server.hash, "[kw]:"+pattern(prefix))
		if err != nil {
			return err
		}
		var live []listed
		for field, value := range fields {
			claims, err := parseField(field, value)
			if err != nil {
				return fmt.Errorf("field %q: %w", field, err)
			}
			live = append(live, slices.DeleteFunc(claims, func(c listed) bool {
				return !c.expires.After(now) || !strings.HasPrefix(c.Key, prefix)
			})...)
		}
		entries, err = s.describe(ctx, client, live)
		return err
	})
	return entries, err
}

// scan returns a map, since the server may give a field twice.
func scan(ctx context.Context, client *redis.Client, hash, pattern string) (map[string]string, error) {
	fields := map[string]string{}
	for cursor := uint64(0); ; {
		page, next, err := client.HScan(ctx, hash, cursor, pattern, 2000).Result()
		for i := 0; i+1 < len(page); i += 2 {
			fields[page[i]] = page[i+1]
		}
		if err != nil || next == 0 {
			return fields, err
		}
		cursor = next
	}
}

// pattern matches at least the keys that begin with prefix. It ends
// before any byte that is special in a glob, or that miniredis would panic on.
func pattern(prefix string) string {
	if i := strings.IndexFunc(prefix, func(r rune) bool { return r >= utf8.RuneSelf || strings.ContainsRune(`\*?[]`, r) }); i >= 0 {
		prefix = prefix[:i]
	}
	return prefix + "*"
}

// parseField reads a line as line.lua writes it, or a waiter as overflow.lua does.
func parseField(field, value string) (claims []listed, err error) {
	kind, key, _ := strings.Cut(field, ":")
	if space := strings.LastIndexByte(key, ' '); kind == "w" && space >= 0 {
		c, err := parseClaim(key[:space], key[space+1:], strings.Fields(value))
		return []listed{c}, err
	}
	for row := range strings.Lines(value) {
		name, rest, _ := strings.Cut(row, " ")
		words := strings.Fields(rest)
		c, err := parseClaim(key, name, words)
		if err != nil {
			return nil, err
		}
		since, _ := strconv.ParseInt(words[3], 10, 64) // it is only shown
		c.Since, c.Held, c.Revoked = time.UnixMilli(since), words[4] != "w", words[4] == "r"
		claims = append(claims, c)
	}
	return claims, nil
}

// parseClaim takes five words, of which the first are the fence, the limit and the expiry.
func parseClaim(key, name string, words []string) (c listed, err error) {
	if len(words) != 5 {
		return c, fmt.Errorf("malformed claim %q", name)
	}
	var numbers [3]int64
	for i := range numbers {
		if numbers[i], err = strconv.ParseInt(words[i], 10, 64); err != nil {
			return c, err
		}
	}
	c = listed{Entry: locker.Entry{Key: key, Fence: numbers[0], Limit: int(numbers[1])}, name: name, expires: time.UnixMilli(numbers[2])}
	c.Session, _, _ = strings.Cut(name, ".")
	return c, nil
}

// describe adds the holders' names and labels, which have fields of their own.
func (s *session) describe(ctx context.Context, client *redis.Client, claims []listed) ([]locker.Entry, error) {
	texts := map[string]string{}
	for _, c := range claims {
		if c.Held {
			texts["s:"+c.Session], texts["l:"+c.name] = "", ""
		}
	}
	for fields := range slices.Chunk(slices.Collect(maps.Keys(texts)), 2000) {
		values, err := client.HMGet(ctx, s.server.hash, fields...).Result()
		if err != nil {
			return nil, err
		}
		for i, value := range values[:min(len(values), len(fields))] {
			text, _ := value.(string)                       // nil if there is none
			_, texts[fields[i]], _ = strings.Cut(text, " ") // after the expiry
		}
	}
	entries := make([]locker.Entry, len(claims))
	for i, c := range claims {
		_, c.Holder, _ = strings.Cut(texts["s:"+c.Session], " ") // after the sequence number
		c.Label = texts["l:"+c.name]
		entries[i] = c.Entry
	}
	return entries, nil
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
