package broker

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
	"google.golang.org/protobuf/encoding/protowire"
)

const (
	databaseIDKey = "asynq:joblock:database"
	schedulersKey = "asynq:schedulers"
	maxEvents     = 1000 // as in asynq

	replaceList = `redis.call("DEL", KEYS[1]) redis.call("LPUSH", KEYS[1], ARGV[1]) return redis.call("EXPIRE", KEYS[1], ARGV[2])`
)

func historyKey(entryID string) string { return "asynq:scheduler_history:" + entryID }

// A DatabaseID is one that only this Redis database has, whatever address leads to it.
type DatabaseID struct {
	Address string // stands for the address by which it was first reached, and has no space
	Created int64  // when that was, in Unix microseconds
}

// IdentifyDatabase returns the database's ID. One that has none is given proposed.
func IdentifyDatabase(ctx context.Context, client redis.UniversalClient, proposed DatabaseID) (id DatabaseID, err error) {
	const script = `redis.call("SETNX", KEYS[1], ARGV[1]) return redis.call("GET", KEYS[1])`
	stored, err := client.Eval(ctx, script, []string{databaseIDKey}, fmt.Sprint(proposed.Address, " ", proposed.Created)).Text()
	if err == nil {
		_, err = fmt.Sscan(stored, &id.Address, &id.Created)
	}
	return id, err
}

// An Entry is what asynq's Inspector shows of a scheduler entry.
type Entry struct {
	ID, Spec, Type string
	Payload        []byte
	Options        []string
	Next           time.Time
}

// PublishEntries shows the entries for a time. Each poses as a scheduler of its own,
// so that it is listed once however many replicas publish it.
func PublishEntries(ctx context.Context, client redis.UniversalClient, entries []Entry, showFor time.Duration) error {
	pipe := client.Pipeline()
	latest := make([]*redis.ZSliceCmd, len(entries))
	for i, e := range entries {
		latest[i] = pipe.ZRangeWithScores(ctx, historyKey(e.ID), -1, -1)
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return err
	}
	now, seconds := time.Now(), int64(showFor.Seconds())+1
	for i, e := range entries {
		var previous time.Time
		for _, event := range latest[i].Val() {
			previous = time.Unix(int64(event.Score), 0)
		}
		key := schedulersKey + ":{joblock:" + e.ID + "}"
		pipe.Eval(ctx, replaceList, []string{key}, e.encode(previous), seconds)
		pipe.ZAdd(ctx, schedulersKey, redis.Z{Score: float64(now.Unix() + seconds), Member: key})
	}
	pipe.ZRemRangeByScore(ctx, schedulersKey, "-inf", strconv.FormatInt(now.Unix()-1, 10))
	_, err := pipe.Exec(ctx)
	return err
}

// RecordEnqueue adds to the entry's history, which is kept for keepFor. It is safe to repeat.
func RecordEnqueue(ctx context.Context, client redis.UniversalClient, tick Tick, at time.Time) error {
	event := appendField(appendField(nil, 1, []byte(tick.TaskID)), 2, encodeTime(at))
	pipe, key := client.Pipeline(), historyKey(tick.EntryID)
	pipe.ZAdd(ctx, key, redis.Z{Score: float64(at.UnixMicro()) / 1e6, Member: event})
	pipe.ZRemRangeByRank(ctx, key, 0, -maxEvents-1)
	pipe.Expire(ctx, key, tick.KeepFor)
	_, err := pipe.Exec(ctx)
	return err
}

// ShareVersions announces, for each group of entries, this replica's version of it.
// It returns the versions that all replicas have announced within the time.
func ShareVersions(ctx context.Context, client redis.UniversalClient, versions map[string]string, within time.Duration) (map[string][]string, error) {
	pipe, now := client.Pipeline(), time.Now()
	replies := map[string]*redis.StringSliceCmd{}
	for group, version := range versions {
		key := "asynq:joblock:entries:" + group
		pipe.ZRemRangeByScore(ctx, key, "-inf", strconv.FormatInt(now.UnixMilli(), 10))
		pipe.ZAdd(ctx, key, redis.Z{Score: float64(now.Add(within).UnixMilli()), Member: version})
		pipe.PExpire(ctx, key, within)
		replies[group] = pipe.ZRange(ctx, key, 0, -1)
	}
	if _, err := pipe.Exec(ctx); err != nil && !errors.Is(err, redis.Nil) {
		return nil, err
	}
	all := map[string][]string{}
	for group, reply := range replies {
		all[group] = reply.Val()
	}
	return all, nil
}

// encode returns asynq's protocol buffer SchedulerEntry.
func (e Entry) encode(previous time.Time) (message []byte) {
	for i, value := range [][]byte{[]byte(e.ID), []byte(e.Spec), []byte(e.Type), e.Payload} {
		message = appendField(message, protowire.Number(i+1), value)
	}
	for _, option := range e.Options {
		message = appendField(message, 5, []byte(option))
	}
	return appendField(appendField(message, 6, encodeTime(e.Next)), 7, encodeTime(previous))
}

func appendField(message []byte, field protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(message, field, protowire.BytesType), value)
}

// encodeTime returns a google.protobuf.Timestamp.
func encodeTime(t time.Time) (message []byte) {
	for i, value := range []int64{t.Unix(), int64(t.Nanosecond())} {
		message = protowire.AppendVarint(protowire.AppendTag(message, protowire.Number(i+1), protowire.VarintType), uint64(value))
	}
	return message
}
