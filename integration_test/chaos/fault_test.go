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
	// apply returns once the fault is healed. Most faults last for span.
	apply   func(victim *worker, span time.Duration)
	timed   bool // span matters
	forgets bool // the store loses marks that it has acknowledged
	major   bool // a restart or a failover: the short run has time for one fault on servers, and draws it from these
}

// timedFault is a fault that lasts for its span.
func timedFault(name string, begin func(victim *worker) (heal func())) fault {
	return fault{name: name, timed: true, apply: func(victim *worker, span time.Duration) {
		heal := begin(victim)
		time.Sleep(span)
		heal()
	}}
}

// untimedFault is a fault on a server that takes what time it takes.
func untimedFault(name string, apply func()) fault {
	return fault{name: name, apply: func(*worker, time.Duration) { apply() }}
}

func (f fault) asForgetful() fault {
	f.forgets = true
	return f
}

func (f fault) asMajor() fault {
	f.major = true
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
	return timedFault(name, func(w *worker) func() {
		begin(w.network)
		return w.network.Heal
	})
}

var cutOff = onNetwork("black hole both ways", func(n *servers.Network) { n.BlackHole(servers.Both) })

var workerFaults = []fault{
	timedFault("worker killed", func(w *worker) func() {
		w.requireAlive()
		return kill(w.Process)
	}),
	timedFault("worker frozen", func(w *worker) func() { return pause(w.Process) }),
	cutOff,
	onNetwork("black hole for requests", func(n *servers.Network) { n.BlackHole(servers.Requests) }),
	onNetwork("black hole for replies", func(n *servers.Network) { n.BlackHole(servers.Replies) }),
	onNetwork("requests held, then delivered", func(n *servers.Network) { n.Hold(servers.Requests) }),
	onNetwork("replies held, then delivered", func(n *servers.Network) { n.Hold(servers.Replies) }),
	onNetwork("traffic delayed", func(n *servers.Network) { n.Delay(servers.Both, 150*time.Millisecond) }),
	onNetwork("connections refused", func(n *servers.Network) { n.Refuse() }),
	{name: "connections reset", apply: func(w *worker, _ time.Duration) { w.network.ResetConnections() }},
}

// An injection is one use of a fault.
type injection struct {
	fault
	victim *worker       // nil for a fault on a server
	aimed  bool          // it waits until the victim holds the ledger's key
	delay  time.Duration // from the start of its round
	span   time.Duration
	long   bool // span outlasts a lease

	struck, healed instant
	recovery       time.Duration // from the healing of its round until every worker had been served on every key
}

// A rotation returns every fault once, in random order, before it returns any again.
type rotation struct{ all, left []fault }

func (d *rotation) next(random *rand.Rand) fault {
	if len(d.left) == 0 {
		for _, i := range random.Perm(len(d.all)) {
			d.left = append(d.left, d.all[i])
		}
	}
	f := d.left[0]
	d.left = d.left[1:]
	return f
}

// A planner draws a trial's rounds. Nothing but the seed bears on them. Workers
// and servers have a planner each, so that the number of rounds of one sort,
// which depends on the machine, does not change those of the other.
type planner struct {
	random           *rand.Rand
	trial            *trial
	workers, servers rotation
}

func newPlanner(a *trial, seed, stream uint64) *planner {
	onServers := slices.DeleteFunc(slices.Clone(a.setup.faults), func(f fault) bool { return !f.major && !*soak })
	return &planner{
		random: rand.New(rand.NewPCG(seed, stream)), trial: a,
		workers: rotation{all: workerFaults}, servers: rotation{all: onServers},
	}
}

// workerRound strikes one worker, or two at overlapping times.
func (d *planner) workerRound() (round []injection) {
	for _, i := range d.random.Perm(len(d.trial.workers))[:1+d.random.IntN(2)] {
		round = append(round, d.injection(&d.workers, d.trial.workers[i]))
	}
	return round
}

// serverRound strikes the servers, and half the time a worker too. Never two:
// Redis notices a flush only through a session that is in touch with it.
func (d *planner) serverRound() []injection {
	round := []injection{d.injection(&d.servers, nil)}
	if d.random.IntN(2) == 0 {
		round = append(round, d.injection(&d.workers, d.trial.workers[d.random.IntN(len(d.trial.workers))]))
	}
	return round
}

func (d *planner) injection(from *rotation, victim *worker) injection {
	setup := d.trial.setup
	b := injection{fault: from.next(d.random), victim: victim, aimed: victim != nil && d.random.IntN(2) == 0, delay: about(d.random, 100*time.Millisecond)}
	b.span = time.Duration(d.random.Int64N(int64(setup.ttl * 3 / 4)))
	if b.long = b.timed && d.random.IntN(3) == 0; b.long {
		b.span = setup.freedWithin() + b.span/2
	}
	return b
}
