package servers

import (
	"fmt"
	"slices"
	"strconv"
	"time"
)

const ensembleSize = 3

// Ensemble is three ZooKeeper servers. Clients reach them directly; they reach each other through proxies.
// A node's Start returns once it answers, which may be before it serves: that takes a majority.
//
// syncLimit is ZooKeeper's usual 5 ticks and initLimit 10, but at least 2 s and 4 s, or load alone would cause
// elections at a fast tick. Config may set others.
type Ensemble struct {
	*peerNetwork
	Nodes []*ZooKeeper
}

// StartEnsemble starts the ensemble and waits until it is healthy.
func StartEnsemble(tb TB, opts ZooKeeperOptions) *Ensemble {
	tb.Helper()
	e := &Ensemble{peerNetwork: newPeerNetwork(tb), Nodes: make([]*ZooKeeper, ensembleSize)}
	syncLimit := max(5, int(2*time.Second/opts.tick()))
	config := []string{fmt.Sprint("syncLimit=", syncLimit), fmt.Sprint("initLimit=", 2*syncLimit)}

	// A node tells its peers the election address that it listens on, and they call it back there. A proxy named in
	// their configuration would thus be bypassed, so each JVM is given a SOCKS proxy for all its calls instead.
	var routes [ensembleSize]map[int]*link
	for from := range routes {
		routes[from] = map[int]*link{}
	}
	for to := range ensembleSize {
		quorum, election := reservePort(tb), reservePort(tb)
		config = append(config, fmt.Sprintf("server.%d=%s:%v", to+1, quorum.addr(), election))
		for from, byPort := range routes {
			byPort[quorum.number] = e.connect(from, to, quorum)
			// A follower often calls before its leader listens. It would retry a refusal, but takes a proxy's
			// accepting and closing for the leader's end, and leaves it waiting for initLimit.
			byPort[quorum.number].redialFor = 500 * time.Millisecond
			byPort[election.number] = e.connect(from, to, election)
		}
	}
	opts.Config = slices.Concat(config, opts.Config)
	// The highest ID wins the first election. Started last, it could unseat a leader that had just been elected.
	for i := range slices.Backward(e.Nodes) {
		dir := tempDir(tb, "zookeeper")
		writeLines(tb, dir, "myid", fmt.Sprint(i+1))
		// A node that was cut off would otherwise ask for a leader ever more rarely, up to once a minute.
		java := append(e.socksArgs(routes[i]), "-Dzookeeper.fastleader.maxNotificationInterval=1000")
		e.Nodes[i] = startZooKeeper(tb, dir, opts, java, (*ZooKeeper).answers)
	}
	e.WaitHealthy()
	return e
}

// Addrs returns the nodes' client addresses.
func (e *Ensemble) Addrs() []string {
	var addrs []string
	for _, z := range e.Nodes {
		addrs = append(addrs, z.Addr)
	}
	return addrs
}

// Isolate black-holes quorum and election traffic between z and the other two. Clients still reach it.
func (e *Ensemble) Isolate(z *ZooKeeper) { e.setIsolated(slices.Index(e.Nodes, z), true) }

// Heal ends z's isolation. Connections that lost bytes are reset.
func (e *Ensemble) Heal(z *ZooKeeper) { e.setIsolated(slices.Index(e.Nodes, z), false) }

// Leader waits until the nodes that are neither killed, paused nor isolated all serve, one of them as leader,
// and returns that one. After a fault on the leader, it thus waits for the election.
func (e *Ensemble) Leader() *ZooKeeper {
	e.tb.Helper()
	return e.awaitLeader(func(node int) bool { return e.Nodes[node].responsive() && !e.isIsolated(node) })
}

// WaitHealthy waits until one node leads and the other two follow it. Every fault must have been undone.
func (e *Ensemble) WaitHealthy() {
	e.tb.Helper()
	e.awaitLeader(func(int) bool { return true })
}

func (e *Ensemble) awaitLeader(counts func(node int) bool) *ZooKeeper {
	e.tb.Helper()
	var leader *ZooKeeper
	must(e.tb, "wait for a leader", await(func() error {
		leaders, followers, synced := 0, 0, 0
		for i, z := range e.Nodes {
			if !counts(i) {
				continue
			}
			figures, err := z.mntr()
			if err != nil {
				return fmt.Errorf("%s: %w\n%s", z.Addr, err, z.logTail())
			}
			if figures["zk_server_state"] != "leader" {
				followers++
				continue
			}
			leader = z
			leaders++
			if synced, err = strconv.Atoi(figures["zk_synced_followers"]); err != nil {
				return err
			}
		}
		if leaders != 1 || followers == 0 || synced < followers {
			return fmt.Errorf("%d leaders and %d followers, of which %d are in step", leaders, followers, synced)
		}
		return nil
	}))
	return leader
}
