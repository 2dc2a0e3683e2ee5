package broker

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

// Queues returns the queues that asynq knows, ordered by name.
func Queues(ctx context.Context, client redis.UniversalClient) ([]*Queue, error) {
	names, err := client.SMembers(ctx, allQueuesKey).Result()
	slices.Sort(names)
	queues := make([]*Queue, len(names))
	for i, name := range names {
		queues[i] = NewQueue(client, name)
	}
	return queues, err
}

// A Summary describes one backlog or sequence.
type Summary struct {
	Keys     []string
	Waiting  int
	Since    time.Time // meaningless if none waits
	HaltedBy string
}

// Summaries describes the queue's backlogs and sequences, and writes nothing.
func (q *Queue) Summaries(ctx context.Context) ([]Summary, error) {
	backlogs, err := q.summarize(ctx, "backlogs", keysOfBacklog)
	if err != nil {
		return nil, err
	}
	sequences, err := q.summarize(ctx, "sequences", func(key string) []string { return []string{key} })
	return append(backlogs, sequences...), err
}

func (q *Queue) summarize(ctx context.Context, kind string, keysOf func(name string) []string) ([]Summary, error) {
	names := map[string]bool{} // a scan may return one twice
	scan := q.client.ZScan(ctx, q.prefix+"joblock:"+kind, 0, "", 10*batchSize).Iterator()
	for nameAndScore := range slices.Chunk(slices.Collect(scan.Vals(ctx)), 2) {
		names[nameAndScore[0]] = true
	}
	if err := scan.Err(); err != nil {
		return nil, err
	}

	var summaries []Summary
	for batch := range slices.Chunk(slices.Collect(maps.Keys(names)), batchSize) {
		r, err := q.run(ctx, "describe", append([]any{kind}, toArgs(batch)...)...)
		if err != nil {
			return nil, err
		}
		for _, name := range batch {
			summaries = append(summaries, Summary{
				Keys: keysOf(name), Waiting: int(r.number()), Since: time.UnixMicro(r.number()), HaltedBy: r.text(),
			})
		}
	}
	return summaries, nil
}
