package servers

import (
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// Direction says which traffic a fault strikes.
type Direction int

// The directions of a connection.
const (
	Requests Direction = 1 << iota // from the client to the server
	Replies                        // from the server to the client
	Both     = Requests | Replies
)

// fault is what happens to traffic in one direction. The zero value lets it pass.
type fault struct {
	drop, hold bool
	delay      time.Duration
}

// link is the way to one upstream address: its faults, and the connections that suffer them.
type link struct {
	upstream                 atomic.Pointer[string]
	redialFor                time.Duration // how long to keep trying an upstream that refuses
	swallowed, held, carried atomic.Int64
	running                  sync.WaitGroup

	mu      sync.Mutex
	faults  map[Direction]fault
	changed chan struct{} // closed and replaced when faults change
	relays  map[*relay]struct{}
}

func newLink(upstream string) *link {
	l := &link{faults: map[Direction]fault{}, changed: make(chan struct{}), relays: map[*relay]struct{}{}}
	l.upstream.Store(&upstream)
	return l
}

func (l *link) forward(client *net.TCPConn) {
	r := newRelay(l, client)
	l.mu.Lock()
	l.relays[r] = struct{}{}
	l.mu.Unlock()
	l.running.Go(func() {
		r.run()
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.relays, r)
	})
}

// set replaces the fault in the given directions. A stream with a gap can never be resumed, so a connection that
// lost bytes is reset as soon as its black hole ends, under the same lock that marks it.
func (l *link) set(directions Direction, f fault) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, d := range []Direction{Requests, Replies} {
		if directions&d == 0 {
			continue
		}
		l.faults[d] = f
		for r := range l.relays {
			if r.gaps&d != 0 && !f.drop {
				r.reset()
			}
		}
	}
	close(l.changed)
	l.changed = make(chan struct{})
}

// currentFault returns the fault in force and a channel that is closed when it changes.
// If the fault is a black hole, the caller must drop the bytes it has pending.
func (l *link) currentFault(r *relay, d Direction, pending int) (fault, <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.faults[d].drop && pending > 0 {
		r.gaps |= d
		l.swallowed.Add(int64(pending))
	}
	return l.faults[d], l.changed
}

func (l *link) resetAll() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for r := range l.relays {
		r.reset()
	}
}

// close must be called after the last call of forward.
func (l *link) close() {
	l.resetAll()
	l.running.Wait()
}

// Traffic is what has passed through a Proxy or a Network, both directions together. It shows that a fault bit.
type Traffic struct {
	Open      int   // connections open now
	Carried   int64 // bytes delivered so far
	Swallowed int64 // bytes lost in black holes so far
	Held      int64 // bytes waiting now, because of Hold or Delay
}

func (l *link) addTraffic(t *Traffic) {
	l.mu.Lock()
	defer l.mu.Unlock()
	t.Open += len(l.relays)
	t.Carried += l.carried.Load()
	t.Swallowed += l.swallowed.Load()
	t.Held += l.held.Load()
}
