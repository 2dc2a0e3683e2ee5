package redislock

import (
	"context"
	"errors"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/joblock/joblock/locker"
)

// listen hears of admissions until ctx ends. It also subscribes to the
// namespace's own channel, which tells a newcomer that finds no hash that there
// should be one. It calls settled whenever an attempt has succeeded or failed.
func (s *session) listen(ctx context.Context, settled func()) {
	for ctx.Err() == nil {
		err := s.server.on(ctx, func(client *redis.Client) error { return s.subscribe(ctx, client, settled) })
		retry := 100 * time.Millisecond
		var refusal redis.Error
		if errors.As(err, &refusal) && !redis.IsLoadingError(err) {
			s.deaf.Store(true)
			retry = s.cfg.TTL
		}
		settled()
		select {
		case <-time.After(retry):
		case <-ctx.Done():
		}
	}
}

// subscribe returns when the subscription fails, or a ping goes unanswered:
// go-redis by itself does not notice a connection that has gone quiet. It also
// returns in a new epoch, as a former primary may go on answering pings.
func (s *session) subscribe(ctx context.Context, client *redis.Client, subscribed func()) error {
	s.moved.Store(false)
	sub := client.Subscribe(ctx)
	hangUp := func() { _ = sub.Close() } // fails only if closed already
	defer hangUp()
	defer context.AfterFunc(ctx, hangUp)()

	own := s.server.channel + ":" + s.cfg.ID
	if err := sub.Subscribe(ctx, s.server.channel, own); err != nil {
		return err
	}
	for asked := true; !s.moved.Load(); {
		received, err := sub.ReceiveTimeout(ctx, s.cfg.Timeout)
		if errors.Is(err, os.ErrDeadlineExceeded) && !asked {
			err = sub.Ping(ctx)
		}
		if err != nil {
			return err
		}
		asked = received == nil
		switch m := received.(type) {
		case *redis.Message:
			idText, fenceText, _ := strings.Cut(m.Payload, " ")
			id, _ := strconv.ParseUint(idText, 10, 64) // no claim is 0
			fence, _ := strconv.ParseInt(fenceText, 10, 64)
			s.cfg.Admit(locker.ClaimID(id), fence)
		case *redis.Subscription:
			if m.Channel == own { // messages before this were lost
				s.deaf.Store(false)
				s.cfg.Recheck()
				subscribed()
			}
		}
	}
	return nil
}
