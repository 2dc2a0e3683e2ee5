package redislock

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/joblock/joblock/locker"
)

const withoutAckHint = "if no replica can be promoted, use redislock.WithoutReplicaAck, or ?replica_ack=false in a URL"

// run applies a batch. If any of it must survive a failover, needsAck has it count only
// if a replica acknowledges it, or else if this is confirmed to be the primary.
func (s *session) run(ctx context.Context, sequence int64, ops []op, needsAck bool) (*reply, error) {
	needsAck = needsAck && !s.store.withoutAck
	// WAIT takes all of its time if the replica has left, so the first is brief.
	ackWait, fullWait := s.cfg.Timeout/20, s.cfg.Timeout/2
	for {
		req := request{sequence: sequence, ops: ops, known: s.view.current()}
		if needsAck && req.known.acksNeeded > 0 && !req.known.silent {
			req.ackWait = ackWait
		}
		var r *reply
		err := s.server.withPrimary(ctx, func(client *redis.Client) (err error) {
			r, err = s.eval(ctx, client, req)
			return err
		})
		if err != nil {
			return nil, err
		}
		doubt := s.updateView(r, req.ackWait, req.ackWait == fullWait)
		mayYetAck := r.acks < r.acksNeeded && !r.silent && req.ackWait != fullWait
		switch {
		case r.anonymous && !req.known.anonymous: // again, with the namespace's own script
		case !needsAck:
			return r, nil
		case mayYetAck && req.ackWait == 0: // a replica has come; the batch is safe to repeat
		case mayYetAck && !doubt.isConfirmed():
			ackWait = fullWait
		case doubt == nil:
			return r, nil
		default:
			doubt.awaitVerdict(ctx, s.cfg.Timeout/4)
			r.unacked = doubt.limit(&r.term)
			return r, nil
		}
	}
}

// checkAnonymous finds out how to count the replicas of a server whose scripts cannot.
// Without INFO it only makes sure that there are none, since a replica that has
// left could not be told from one that is cut off.
func (s *session) checkAnonymous(ctx context.Context, client *redis.Client) error {
	info := client.InfoMap(ctx, "replication")
	if info.Err() != nil && !isNotOffered(info.Err()) {
		return info.Err()
	}
	s.infoWorks = info.Item("Replication", "connected_slaves") != ""
	if s.infoWorks || s.store.withoutAck || s.store.disposable {
		return nil
	}
	acks, err := client.Do(ctx, "wait", 1, 200).Int64()
	switch {
	case isNotOffered(err):
		return fmt.Errorf("%w: neither INFO nor WAIT shows whether Redis has replicas: %w; allow them, or %s", locker.ErrRefused, err, withoutAckHint)
	case acks > 0:
		return fmt.Errorf("%w: Redis has a replica, and INFO does not show it, so a failover could give a key two holders; allow INFO (+info), or %s", locker.ErrRefused, withoutAckHint)
	}
	return err
}

// countReplicas returns how many must acknowledge a write on an anonymous server.
// That is all of them, since the promotion of one may go unnoticed.
func countReplicas(info *redis.InfoCmd) int64 {
	count, _ := strconv.ParseInt(info.Item("Replication", "connected_slaves"), 10, 64)
	return count
}

// isNotOffered reports whether a server or proxy lacks the command, or denies it to this user.
func isNotOffered(err error) bool {
	if _, isReply := errors.AsType[redis.Error](err); !isReply {
		return false
	}
	text := strings.ToLower(err.Error())
	for _, words := range []string{"noperm", "unknown", "unsupported", "not supported", "not allowed", "disabled"} {
		if strings.Contains(text, words) {
			return true
		}
	}
	return false
}
