package redislock

import (
	"context"
	"errors"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/joblock/joblock/internal/timing"
	"github.com/joblock/joblock/locker"
)

// listen receives admissions until ctx ends. It also subscribes to the
// namespace's own channel, which tells a newcomer that finds no hash that there
// should be one. It calls attempted whenever an attempt has succeeded or failed.
func (s *session) listen(ctx context.Context, attempted func()) {
	timing.Repeat(ctx, func(ctx context.Context) time.Duration {
		defer attempted()
		err := s.server.withPrimary(ctx, func(client *redis.Client) error { return s.subscribe(ctx, client, attempted) })
		if _, refused := errors.AsType[redis.Error](err); refused && !redis.IsLoadingError(err) {
			s.cannotSubscribe.Store(true)
			return s.cfg.TTL
		}
		return 100 * time.Millisecond
	})
}

// subscribe returns when the subscription fails, or a ping goes unanswered:
// go-redis by itself does not notice a connection that has gone quiet. It also
// returns in a new epoch, as a former primary may go on answering pings.
func (s *session) subscribe(ctx context.Context, client *redis.Client, subscribed func()) error {
	s.mustResubscribe.Store(false)
	sub := client.Subscribe(ctx)
	unsubscribe := func() { _ = sub.Close() } // fails only if closed already
	defer unsubscribe()
	defer context.AfterFunc(ctx, unsubscribe)()

	own := s.server.channel + ":" + s.cfg.ID
	if err := sub.Subscribe(ctx, s.server.channel, own); err != nil {
		return err
	}
	awaitsReply := true // to the subscription, or to a ping
	for !s.mustResubscribe.Load() {
		received, err := sub.ReceiveTimeout(ctx, s.cfg.Timeout)
		if errors.Is(err, os.ErrDeadlineExceeded) && !awaitsReply {
			err = sub.Ping(ctx)
		}
		if err != nil {
			return err
		}
		awaitsReply = received == nil
		switch m := received.(type) {
		case *redis.Message:
			idText, fenceText, _ := strings.Cut(m.Payload, " ")
			id, _ := strconv.ParseUint(idText, 10, 64) // no claim is 0
			fence, _ := strconv.ParseInt(fenceText, 10, 64)
			s.cfg.Admit(locker.ClaimID(id), fence)
		case *redis.Subscription:
			if m.Channel == own { // messages before this were lost
				s.cannotSubscribe.Store(false)
				s.cfg.Recheck()
				subscribed()
			}
		}
	}
	return nil
}
