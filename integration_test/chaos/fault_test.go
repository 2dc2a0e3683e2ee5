package chaos

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/joblock/joblock/integration_test/servers"
)

// A fault is one way to break a server or a worker.
type fault struct {
	name string
	// inflict returns once the fault is healed. Most faults last for span.
	inflict func(victim *worker, span time.Duration)
	timed   bool // span matters
	forgets bool // the store loses marks that it has acknowledged
	grave   bool // a restart or a failover: the short run has time for one fault on servers, and draws it from these
}

// spell is a fault that lasts for its span.
func spell(name string, begin func(victim *worker) (heal func())) fault {
	return fault{name: name, timed: true, inflict: func(victim *worker, span time.Duration) {
		heal := begin(victim)
		time.Sleep(span)
		heal()
	}}
}

// jolt is a fault on a server that takes what time it takes.
func jolt(name string, inflict func()) fault {
	return fault{name: name, inflict: func(*worker, time.Duration) { inflict() }}
}

func (f fault) forgetting() fault {
	f.forgets = true
	return f
}

func (f fault) gravely() fault {
	f.grave = true
	return f
}

func kill(p *servers.Process) (heal func()) {
	p.Kill()
	return p.Start
}

func pause(p *servers.Process) (heal func()) {
	p.Pause()
	return p.Resume
}

func onNetwork(name string, begin func(*servers.Network)) fault {
	return spell(name, func(w *worker) func() {
		begin(w.network)
		return w.network.Heal
	})
}

var cutOff = onNetwork("black hole both ways", func(n *servers.Network) { n.BlackHole(servers.Both) })

var workerFaults = []fault{
	spell("worker killed", func(w *worker) func() {
		w.requireAlive()
		return kill(w.Process)
	}),
	spell("worker frozen", func(w *worker) func() { return pause(w.Process) }),
	cutOff,
	onNetwork("black hole for requests", func(n *servers.Network) { n.BlackHole(servers.Requests) }),
	onNetwork("black hole for replies", func(n *servers.Network) { n.BlackHole(servers.Replies) }),
	onNetwork("requests held, then delivered", func(n *servers.Network) { n.Hold(servers.Requests) }),
	onNetwork("replies held, then delivered", func(n *servers.Network) { n.Hold(servers.Replies) }),
	onNetwork("traffic delayed", func(n *servers.Network) { n.Delay(servers.Both, 150*time.Millisecond) }),
	onNetwork("connections refused", func(n *servers.Network) { n.Refuse() }),
	{name: "connections reset", inflict: func(w *worker, _ time.Duration) { w.network.ResetConnections() }},
}

// A blow is one use of a fault.
type blow struct {
	fault
	victim *worker       // nil for a fault on a server
	aimed  bool          // it waits until the victim holds the ledger's key
	delay  time.Duration // from the start of its round
	span   time.Duration
	long   bool // span outlasts a lease

	struck, healed instant
	recovery       time.Duration // from the healing of its round until every worker had been served on every key
}

// A deck deals every fault once, in random order, before it deals any again.
type deck struct{ all, left []fault }

func (d *deck) deal(dice *rand.Rand) fault {
	if len(d.left) == 0 {
		for _, i := range dice.Perm(len(d.all)) {
			d.left = append(d.left, d.all[i])
		}
	}
	f := d.left[0]
	d.left = d.left[1:]
	return f
}

// A dealer draws an arena's rounds. Nothing but the seed bears on them. Workers
// and servers have a dealer each, so that the number of rounds of one sort,
// which depends on the machine, does not change those of the other.
type dealer struct {
	dice             *rand.Rand
	arena            *arena
	workers, servers deck
}

func newDealer(a *arena, seed, stream uint64) *dealer {
	onServers := slices.DeleteFunc(slices.Clone(a.site.faults), func(f fault) bool { return !f.grave && !*soak })
	return &dealer{
		dice: rand.New(rand.NewPCG(seed, stream)), arena: a,
		workers: deck{all: workerFaults}, servers: deck{all: onServers},
	}
}

// workerRound strikes one worker, or two at overlapping times.
func (d *dealer) workerRound() (round []blow) {
	for _, i := range d.dice.Perm(len(d.arena.workers))[:1+d.dice.IntN(2)] {
		round = append(round, d.blow(&d.workers, d.arena.workers[i]))
	}
	return round
}

// serverRound strikes the servers, and half the time a worker too. Never two:
// Redis notices a flush only through a session that is in touch with it.
func (d *dealer) serverRound() []blow {
	round := []blow{d.blow(&d.servers, nil)}
	if d.dice.IntN(2) == 0 {
		round = append(round, d.blow(&d.workers, d.arena.workers[d.dice.IntN(len(d.arena.workers))]))
	}
	return round
}

func (d *dealer) blow(from *deck, victim *worker) blow {
	site := d.arena.site
	b := blow{fault: from.deal(d.dice), victim: victim, aimed: victim != nil && d.dice.IntN(2) == 0, delay: about(d.dice, 100*time.Millisecond)}
	b.span = time.Duration(d.dice.Int64N(int64(site.ttl * 3 / 4)))
	if b.long = b.timed && d.dice.IntN(3) == 0; b.long {
		b.span = site.freedWithin() + b.span/2
	}
	return b
}
