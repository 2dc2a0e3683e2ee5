package servers

import (
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

// SentinelName is the name under which the Sentinels know the primary.
const SentinelName = "joblock"

// Sentinel is a primary, one replica and three Sentinels. The Sentinels' own periods are shortened, so that
// they find each other, leave tilt mode and demote a returning primary in seconds.
type Sentinel struct {
	redisGroup
	Nodes     []*RedisNode // the two data nodes; the first starts as the primary
	Sentinels []*RedisNode
}

// StartSentinel starts the set-up and waits until it is healthy.
func StartSentinel(tb TB, opts FailoverOptions) *Sentinel {
	tb.Helper()
	s := &Sentinel{redisGroup: newRedisGroup(tb, 5, opts)}
	s.Nodes, s.Sentinels = s.members[:2:2], s.members[2:]
	primary := loopback + " " + s.Nodes[0].sharedPort.String()
	s.startDataNode(s.Nodes[0])
	s.startDataNode(s.Nodes[1], "replicaof "+primary)
	for _, n := range s.Sentinels {
		config := []string{
			fmt.Sprintf("sentinel monitor %s %s 2", SentinelName, primary),
			fmt.Sprintf("sentinel down-after-milliseconds %s %d", SentinelName, opts.failAfterMillis()),
			fmt.Sprintf("sentinel failover-timeout %s 3000", SentinelName),
			"sentinel announce-ip " + loopback, "sentinel announce-port " + n.sharedPort.String(),
		}
		if opts.Password != "" {
			config = append(config, fmt.Sprintf("sentinel auth-pass %s %s", SentinelName, redisQuote(opts.Password)))
		}
		s.start(n, RedisOptions{Args: []string{"--sentinel"}}, config, []any{
			"SENTINEL", "DEBUG", "INFO-PERIOD", 1000, "PING-PERIOD", 500, "PUBLISH-PERIOD", 500, "TILT-PERIOD", 2000,
		})
	}
	s.WaitHealthy()
	return s
}

// Options returns fresh options for redis.NewFailoverClient.
func (s *Sentinel) Options() *redis.FailoverOptions {
	return &redis.FailoverOptions{MasterName: SentinelName, SentinelAddrs: addrsOf(s.Sentinels), Password: s.opts.Password}
}

// Primary waits until the Sentinels agree on a primary that is neither killed, paused nor isolated, and returns it.
// After a fault on the primary, it thus waits for the failover.
func (s *Sentinel) Primary() *RedisNode {
	s.tb.Helper()
	return s.awaitPrimary(s.Sentinels, primaryKnownTo)
}

// Replica returns the data node that is not Primary, whatever its state.
func (s *Sentinel) Replica() *RedisNode {
	s.tb.Helper()
	return s.Nodes[1-s.Primary().index]
}

// WaitHealthy waits until the replica is online and every Sentinel sees all four other nodes as they are.
// Every fault must have been undone.
func (s *Sentinel) WaitHealthy() {
	s.tb.Helper()
	must(s.tb, "wait for a healthy Sentinel set-up", await(s.healthy))
}

func (s *Sentinel) healthy() error {
	primary, err := s.agreedPrimary(s.Sentinels, primaryKnownTo)
	if err != nil {
		return err
	}
	for _, n := range s.Sentinels {
		for _, view := range []struct {
			command []any
			count   int
			want    map[string]string
		}{
			{[]any{"SENTINEL", "MASTERS"}, 1, map[string]string{"flags": "master", "port": primary.sharedPort.String()}},
			{[]any{"SENTINEL", "REPLICAS", SentinelName}, 1, map[string]string{"flags": "slave", "master-link-status": "ok"}},
			{[]any{"SENTINEL", "SENTINELS", SentinelName}, 2, map[string]string{"flags": "sentinel"}},
		} {
			if err := n.expectInstances(view.count, view.want, view.command); err != nil {
				return err
			}
		}
		if err := n.expect(map[string]string{"sentinel_tilt": "0"}, "INFO", "sentinel"); err != nil {
			return err
		}
	}
	return replicating(s.Nodes[0], s.Nodes[1])
}

func primaryKnownTo(sentinel *RedisNode) (string, error) {
	addr, err := sentinel.ask("SENTINEL", "GET-MASTER-ADDR-BY-NAME", SentinelName).StringSlice()
	if err != nil {
		return "", err
	}
	return net.JoinHostPort(addr[0], addr[1]), nil
}

// expectInstances checks a Sentinel's list of instances, each of which is a flat list of names and values.
func (n *RedisNode) expectInstances(count int, want map[string]string, command []any) error {
	instances, err := n.ask(command...).Slice()
	if err != nil {
		return err
	}
	if len(instances) != count {
		return fmt.Errorf("%s answers %v with %d instances, not %d", n.Addr, command, len(instances), count)
	}
	for _, instance := range instances {
		got := map[string]string{}
		for pair := range slices.Chunk(instance.([]any), 2) {
			got[fmt.Sprint(pair[0])] = fmt.Sprint(pair[1])
		}
		// Valkey keeps another Sentinel's vote against the former primary among that Sentinel's flags.
		got["flags"] = strings.TrimSuffix(got["flags"], ",master_down")
		if err := n.compare(got, want); err != nil {
			return fmt.Errorf("%v: %w", command, err)
		}
	}
	return nil
}
