package servers

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
)

const (
	clusterShards = 3
	clusterSlots  = 16384
)

// Cluster is a Redis Cluster of three primaries with one replica each.
type Cluster struct {
	redisGroup
	Nodes []*RedisNode // the first three start as primaries; Nodes[i] and Nodes[i+3] are one shard
}

// StartCluster starts the cluster and waits until it is healthy.
func StartCluster(tb TB, opts FailoverOptions) *Cluster {
	tb.Helper()
	c := &Cluster{redisGroup: newRedisGroup(tb, 2*clusterShards, opts)}
	c.Nodes = c.members
	var buses, busPorts []port
	for i := range c.Nodes {
		buses = append(buses, reservePort(tb))
		busPorts = append(busPorts, c.sharedPort(i, len(c.Nodes), buses[i]))
	}
	for i, n := range c.Nodes {
		c.startDataNode(n, "cluster-enabled yes", "cluster-port "+buses[i].String(),
			fmt.Sprint("cluster-node-timeout ", opts.failAfterMillis()),
			"cluster-replica-validity-factor 0", "cluster-allow-replica-migration no",
			"cluster-announce-ip "+loopback, "cluster-announce-port "+n.sharedPort.String(),
			"cluster-announce-bus-port "+busPorts[i].String())
		must(tb, "set an epoch", n.ask("CLUSTER", "SET-CONFIG-EPOCH", i+1).Err())
		if i < clusterShards {
			first, last := i*clusterSlots/clusterShards, (i+1)*clusterSlots/clusterShards-1
			must(tb, "assign slots", n.ask("CLUSTER", "ADDSLOTSRANGE", first, last).Err())
		}
		for j, earlier := range c.Nodes[:i] {
			must(tb, "introduce nodes", n.ask("CLUSTER", "MEET", loopback, earlier.sharedPort.number, busPorts[j].number).Err())
		}
	}
	for _, replica := range c.Nodes[clusterShards:] {
		id, err := c.Partner(replica).ask("CLUSTER", "MYID").Text()
		must(tb, "ask for a node's ID", err)
		must(tb, "attach a replica", await(func() error { return replica.ask("CLUSTER", "REPLICATE", id).Err() }))
	}
	c.WaitHealthy()
	return c
}

// Options returns fresh options for redis.NewClusterClient.
func (c *Cluster) Options() *redis.ClusterOptions {
	return &redis.ClusterOptions{Addrs: addrsOf(c.Nodes), Password: c.opts.Password}
}

// Partner returns the other node of n's shard.
func (c *Cluster) Partner(n *RedisNode) *RedisNode {
	return c.Nodes[(n.index+clusterShards)%len(c.Nodes)]
}

// Primary waits until the nodes that are neither killed, paused nor isolated agree that one of them serves key,
// and returns it. After a fault on the key's primary, it thus waits for the failover.
func (c *Cluster) Primary(key string) *RedisNode {
	c.tb.Helper()
	return c.awaitPrimary(c.Nodes, func(n *RedisNode) (string, error) {
		slot, err := n.ask("CLUSTER", "KEYSLOT", key).Int()
		if err != nil {
			return "", err
		}
		peers, err := n.clusterPeers()
		for _, peer := range peers {
			if peer.serves(slot) {
				return peer.addr, nil
			}
		}
		return "", err
	})
}

// WaitHealthy waits until every replica is online, and every node sees three primaries, three replicas and no failure.
// Every fault must have been undone.
func (c *Cluster) WaitHealthy() {
	c.tb.Helper()
	must(c.tb, "wait for a healthy cluster", await(c.healthy))
}

func (c *Cluster) healthy() error {
	for _, n := range c.Nodes {
		peers, err := n.clusterPeers()
		if err != nil {
			return err
		}
		count := map[string]int{}
		for _, peer := range peers {
			count[peer.state]++
		}
		if count["master connected"] != clusterShards || count["slave connected"] != clusterShards {
			return fmt.Errorf("%s sees %v", n.Addr, count)
		}
		if err := replicating(n, c.Partner(n)); err != nil {
			return err
		}
	}
	return nil
}

// clusterPeer is a line of CLUSTER NODES.
type clusterPeer struct {
	addr  string
	state string   // flags and link, such as "master,fail disconnected"
	slots []string // "7" or "0-5460"
}

// clusterPeers fails unless n regards the cluster as up.
func (n *RedisNode) clusterPeers() ([]clusterPeer, error) {
	if err := n.expect(map[string]string{"cluster_state": "ok"}, "CLUSTER", "INFO"); err != nil {
		return nil, err
	}
	text, err := n.ask("CLUSTER", "NODES").Text()
	var peers []clusterPeer
	for line := range strings.Lines(text) {
		f := strings.Fields(line)
		addr, _, _ := strings.Cut(f[1], "@")
		peers = append(peers, clusterPeer{addr, strings.TrimPrefix(f[2], "myself,") + " " + f[7], f[8:]})
	}
	return peers, err
}

func (p clusterPeer) serves(slot int) bool {
	for _, span := range p.slots {
		from, to, _ := strings.Cut(span, "-")
		first, err := strconv.Atoi(from)
		last, _ := strconv.Atoi(to)
		if err == nil && first <= slot && slot <= max(first, last) {
			return true
		}
	}
	return false
}
