package redislock

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// Each Sentinel subscribes to this channel on the primary, and every two seconds
	// publishes "ip,port,id,epoch,name,primary's ip,primary's port,primary's epoch" on it.
	helloChannel = "__sentinel__:hello"
	helloWait    = 3 * time.Second
	// failoverAddr is the address of a go-redis client that asks the Sentinels for the real one.
	failoverAddr = "FailoverClient"
)

var errNobodyToAsk = errors.New("neither Sentinels nor a Cluster can say whether this is the primary")

// askMajority returns nil if most of those who could replace the primary have not done so.
// It is known to have had this many Sentinels.
func (s *session) askMajority(ctx context.Context, primary *redis.Client, sentinels int64) error {
	subscribers, err := primary.PubSubNumSub(ctx, helloChannel).Result()
	sentinels = max(sentinels, subscribers[helloChannel])
	switch {
	case sentinels > 0:
		return askSentinels(ctx, primary, int(sentinels))
	case s.server.cluster != nil:
		return askCluster(ctx, s.server.cluster, primary)
	case err != nil && primary.Options().Addr == failoverAddr:
		return fmt.Errorf("cannot count the Sentinels: %w", err)
	}
	return errNobodyToAsk
}

// askSentinels listens for them on the primary, which needs neither their addresses
// nor their password. It subscribes by pattern, so as not to be counted as one.
func askSentinels(ctx context.Context, primary *redis.Client, sentinels int) error {
	sub := primary.PSubscribe(ctx, helloChannel)
	defer func() { _ = sub.Close() }() // fails only if closed already

	addr, allNameAddr := primary.Options().Addr, true
	heard := map[string]bool{}
	for until := time.Now().Add(helloWait); 2*len(heard) <= sentinels; {
		received, err := sub.ReceiveTimeout(ctx, max(time.Until(until), time.Nanosecond))
		if err != nil {
			return fmt.Errorf("only %d of its %d Sentinels are heard on %s: %w", len(heard), sentinels, helloChannel, err)
		}
		if m, isMessage := received.(*redis.Message); isMessage {
			if words := strings.Split(m.Payload, ","); len(words) == 8 {
				heard[words[2]] = true
				allNameAddr = allNameAddr && net.JoinHostPort(words[5], words[6]) == addr
			}
		}
	}
	// They also greet a primary that they have replaced. A failover client's new
	// connections go to the one that they name, so checkStillPrimary notices that.
	if !allNameAddr && addr != failoverAddr {
		return errNobodyToAsk
	}
	return nil
}

// askCluster asks the shards' primaries, since they elect a successor. Each agrees if
// it knows as primaries all that this one does.
func askCluster(ctx context.Context, cluster *redis.ClusterClient, primary *redis.Client) error {
	primaries, err := primariesKnownTo(ctx, primary)
	if err != nil {
		return fmt.Errorf("cannot list the Cluster's primaries: %w", err)
	}
	if len(primaries) == 1 {
		return errNobodyToAsk
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	voters := addrsOfPrimaries(ctx, cluster, len(primaries))
	votes := make(chan bool, len(voters))
	for voter := range voters {
		go func() {
			client, closeClient := connectAfresh(ctx, primary, voter)
			defer closeClient()
			known, _ := primariesKnownTo(ctx, client) // no answer is no vote
			votes <- maps.Equal(known, primaries)
		}()
	}
	agreeing := 0
	for range voters {
		if <-votes {
			agreeing++
		}
		if 2*agreeing > len(primaries) {
			cancel()
		}
	}
	if 2*agreeing <= len(primaries) {
		return fmt.Errorf("only %d of the Cluster's %d primaries say that it is one", agreeing, len(primaries))
	}
	return nil
}

// primariesKnownTo returns their IDs.
func primariesKnownTo(ctx context.Context, node *redis.Client) (map[string]bool, error) {
	ranges, err := node.ClusterSlots(ctx).Result() //nolint:staticcheck // CLUSTER SHARDS needs Redis 7, and this is still offered
	ids := map[string]bool{}
	for _, r := range ranges {
		if len(r.Nodes) > 0 {
			ids[r.Nodes[0].ID] = true
		}
	}
	return ids, err
}

// addrsOfPrimaries looks up keys until it has found n. The client lists its primaries
// only after asking a node at random, which may be the dead one, and the addresses
// that nodes report may not be those that it dials.
func addrsOfPrimaries(ctx context.Context, cluster *redis.ClusterClient, n int) map[string]bool {
	addrs := map[string]bool{}
	for i := 0; len(addrs) < n && i < 100*n; i++ {
		node, err := cluster.MasterForKey(ctx, strconv.Itoa(i))
		if err != nil {
			break
		}
		addrs[node.Options().Addr] = true
	}
	return addrs
}
