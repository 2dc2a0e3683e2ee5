package broker

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
)

// RescueFormat1 puts back in the queue the tasks that were archived between the
// two times only because they waited for a key, as happened in format 1.
func (q *Queue) RescueFormat1(ctx context.Context, from, to time.Time) error {
	archived, err := q.client.ZRangeArgsWithScores(ctx, redis.ZRangeArgs{
		Key: q.prefix + "archived", ByScore: true, Start: strconv.FormatInt(from.Unix(), 10), Stop: strconv.FormatInt(to.Unix(), 10),
	}).Result()
	if err != nil {
		return err
	}
	for batch := range slices.Chunk(archived, batchSize) {
		pipe := q.client.Pipeline()
		reads := make([]*redis.SliceCmd, len(batch))
		for i, entry := range batch {
			id, _ := entry.Member.(string)
			reads[i] = pipe.HMGet(ctx, q.prefix+"t:"+id, "msg", "result")
		}
		if _, err := pipe.Exec(ctx); err != nil {
			return err
		}
		for i, entry := range batch {
			fields := &reply{reads[i].Val()}
			encoded, result := fields.text(), fields.text()
			if !onlyWaited(decodeMessage(encoded), result, int64(entry.Score)) {
				continue
			}
			if _, err := q.run(ctx, "unarchive", entry.Member, encoded); err != nil {
				return err
			}
		}
	}
	return nil
}

func onlyWaited(m message, result string, archivedAt int64) bool {
	if m.retried < m.maxRetry || archivedAt > m.lastFailedAt { // an operator has archived it
		return false
	}
	diedWaitingInASlot := m.lastError == asynq.ErrLeaseExpired.Error() && strings.HasPrefix(result, "joblock: waiting for a key\n")
	return diedWaitingInASlot || strings.HasPrefix(m.lastError, "joblock: stepped aside for key ")
}
