package servers

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// FailoverOptions are the choices for StartSentinel and StartCluster.
type FailoverOptions struct {
	FailAfter time.Duration // how long a node may be silent before it counts as down; default 2 s
	Password  string        // of the data nodes
	Args      []string      // more arguments for the data nodes
}

func (o FailoverOptions) failAfterMillis() int64 {
	return cmp.Or(o.FailAfter, 2*time.Second).Milliseconds()
}

// RedisNode is a member of a Sentinel set-up or a Cluster. Its Addr is the one that it announces: a proxy in this
// process, which accepts and then closes connections while the node is down. Its Admin connects directly.
type RedisNode struct {
	*Redis

	index              int
	listen, sharedPort port
}

// redisGroup is what a Sentinel set-up and a Cluster share.
type redisGroup struct {
	*peerNetwork
	opts    FailoverOptions
	members []*RedisNode
}

// newRedisGroup lays out the network for nodes that have yet to be started.
func newRedisGroup(tb TB, size int, opts FailoverOptions) redisGroup {
	tb.Helper()
	g := redisGroup{peerNetwork: newPeerNetwork(tb), opts: opts}
	for i := range size {
		listen := reservePort(tb)
		g.members = append(g.members, &RedisNode{index: i, listen: listen, sharedPort: g.sharedPort(i, size, listen)})
	}
	return g
}

func (g redisGroup) start(n *RedisNode, opts RedisOptions, config []string, onStart ...[]any) {
	g.tb.Helper()
	n.Redis = startRedis(g.tb, n.listen, opts, append(config, "bind-source-addr "+nodeHost(n.index)), onStart...)
	n.Addr = n.sharedPort.addr()
}

func (g redisGroup) startDataNode(n *RedisNode, config ...string) {
	g.tb.Helper()
	config = append(config, "repl-diskless-sync-delay 0", "repl-ping-replica-period 1",
		"replica-announce-ip "+loopback, "replica-announce-port "+n.sharedPort.String())
	if g.opts.Password != "" {
		config = append(config, "masterauth "+redisQuote(g.opts.Password))
	}
	g.start(n, RedisOptions{Password: g.opts.Password, Args: g.opts.Args}, config)
}

// Isolate black-holes all traffic between n and the other servers, in both directions. Clients still reach it.
func (g redisGroup) Isolate(n *RedisNode) { g.setIsolated(n.index, true) }

// Heal ends n's isolation. Connections that lost bytes are reset.
func (g redisGroup) Heal(n *RedisNode) { g.setIsolated(n.index, false) }

// absent reports whether n has been killed, paused or isolated, so that its opinion does not count.
func (g redisGroup) absent(n *RedisNode) bool { return !n.responsive() || g.isIsolated(n.index) }

func (g redisGroup) present(nodes []*RedisNode) []*RedisNode {
	return slices.DeleteFunc(slices.Clone(nodes), g.absent)
}

// awaitPrimary waits until every present voter names the same present node, and that node acts as a primary.
func (g redisGroup) awaitPrimary(voters []*RedisNode, vote func(*RedisNode) (addr string, err error)) *RedisNode {
	g.tb.Helper()
	var primary *RedisNode
	must(g.tb, "find the primary", await(func() (err error) {
		primary, err = g.agreedPrimary(voters, vote)
		return err
	}))
	return primary
}

func (g redisGroup) agreedPrimary(voters []*RedisNode, vote func(*RedisNode) (string, error)) (*RedisNode, error) {
	var votes []string
	for _, voter := range g.present(voters) {
		addr, err := vote(voter)
		if err != nil {
			return nil, err
		}
		votes = append(votes, addr)
	}
	for _, n := range g.present(g.members) {
		if slices.Equal(slices.Compact(slices.Clone(votes)), []string{n.Addr}) {
			return n, n.expect(map[string]string{"role": "master"}, "INFO", "replication")
		}
	}
	return nil, fmt.Errorf("the votes %v do not agree on a node that is present", votes)
}

func (n *RedisNode) fields(command ...any) (map[string]string, error) {
	text, err := n.ask(command...).Text()
	return parseFields(text, ":"), err
}

// expect checks fields of the answer to an INFO-like command.
func (n *RedisNode) expect(want map[string]string, command ...any) error {
	got, err := n.fields(command...)
	if err != nil {
		return err
	}
	return n.compare(got, want)
}

func (n *RedisNode) compare(got, want map[string]string) error {
	for name, value := range want {
		if got[name] != value {
			return fmt.Errorf("%s has %s %q, not %q", n.Addr, name, got[name], value)
		}
	}
	return nil
}

// replicating checks that of the two nodes one is a primary, and the other its replica, online and in contact.
func replicating(a, b *RedisNode) error {
	if b.expect(map[string]string{"role": "master"}, "INFO", "replication") == nil {
		a, b = b, a
	}
	primary, err := a.fields("INFO", "replication")
	if err != nil {
		return err
	}
	if err := a.compare(primary, map[string]string{"role": "master", "connected_slaves": "1"}); err != nil {
		return err
	}
	// A replica gets no writes until the primary has seen its first acknowledgement, which moves the offset off 0.
	replica := parseFields(strings.ReplaceAll(primary["slave0"], ",", "\n"), "=")
	if replica["state"] != "online" || replica["offset"] == "0" || (replica["lag"] != "0" && replica["lag"] != "1") {
		return fmt.Errorf("%s sees its replica as %s", a.Addr, primary["slave0"])
	}
	return b.expect(map[string]string{"master_link_status": "up", "master_port": a.sharedPort.String()}, "INFO", "replication")
}

func addrsOf(nodes []*RedisNode) []string {
	var addrs []string
	for _, n := range nodes {
		addrs = append(addrs, n.Addr)
	}
	return addrs
}
