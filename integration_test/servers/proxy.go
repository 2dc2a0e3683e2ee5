package servers

import (
	"fmt"
	"net/netip"
	"time"
)

// Faults breaks the connections of a Proxy or a Network, both those that are open and those to come.
// Each direction has one fault at a time: BlackHole, Hold and Delay replace one another.
type Faults struct {
	tb TB
	// apply makes a lasting change to each proxy, and visit looks at those that exist now.
	apply func(change func(*Proxy) error) error
	visit func(func(*Proxy))
}

// BlackHole silently drops traffic, and keeps a hang-up from being seen. A new connection seems to succeed.
// When the fault ends, connections that lost bytes are reset and the others go on.
func (f *Faults) BlackHole(d Direction) { f.set(d, fault{drop: true}) }

// Hold silently keeps traffic back, and delivers it when the fault ends, as TCP does after an outage.
// It does so even if the sender has hung up meanwhile.
func (f *Faults) Hold(d Direction) { f.set(d, fault{hold: true}) }

// Delay delivers traffic, in order, this long after it was sent, or when the fault ends.
func (f *Faults) Delay(d Direction, by time.Duration) { f.set(d, fault{delay: by}) }

// Refuse resets every connection, and refuses new ones until Heal.
func (f *Faults) Refuse() {
	must(f.tb, "refuse connections", f.apply(func(p *Proxy) error {
		p.reopenableListener.shut()
		p.link.resetAll()
		return nil
	}))
}

// ResetConnections resets the open connections and discards what they hold. Faults stay as they are.
func (f *Faults) ResetConnections() { f.visit(func(p *Proxy) { p.link.resetAll() }) }

// Heal ends every fault.
func (f *Faults) Heal() {
	f.tb.Helper()
	must(f.tb, "heal a proxy", f.apply(func(p *Proxy) error {
		p.link.set(Both, fault{})
		return p.reopenableListener.open()
	}))
}

// Traffic returns the current counts.
func (f *Faults) Traffic() Traffic {
	var t Traffic
	f.visit(func(p *Proxy) { p.link.addTraffic(&t) })
	return t
}

func (f *Faults) set(d Direction, to fault) {
	must(f.tb, "set a fault", f.apply(func(p *Proxy) error {
		p.link.set(d, to)
		return nil
	}))
}

// Proxy passes TCP connections from Addr to one upstream address, subject to its Faults.
// While the upstream is down, connections are accepted and then closed.
type Proxy struct {
	Faults
	Addr string

	port               port
	reopenableListener *reopenableListener
	link               *link
}

// NewProxy starts a proxy for upstream, which must be a loopback IP address and port.
func NewProxy(tb TB, upstream string) *Proxy {
	tb.Helper()
	p, err := newProxy(tb, upstream)
	must(tb, "start a proxy", err)
	tb.Cleanup(p.close)
	return p
}

func newProxy(tb TB, upstream string) (*Proxy, error) {
	if err := checkLoopback(upstream); err != nil {
		return nil, err
	}
	listen, err := claimPort()
	if err != nil {
		return nil, err
	}
	p := &Proxy{Addr: listen.addr(), port: listen, link: newLink(upstream)}
	p.reopenableListener = &reopenableListener{addr: p.Addr, admit: p.link.forward}
	p.Faults = Faults{
		tb:    tb,
		apply: func(change func(*Proxy) error) error { return change(p) },
		visit: func(look func(*Proxy)) { look(p) },
	}
	if err := p.reopenableListener.open(); err != nil {
		listen.release()
		return nil, err
	}
	return p, nil
}

func checkLoopback(upstream string) error {
	if to, err := netip.ParseAddrPort(upstream); err != nil || !to.Addr().IsLoopback() {
		return fmt.Errorf("upstream %q is not a loopback IP address and port", upstream)
	}
	return nil
}

// MoveTo leads new connections to another upstream, as a name does after a failover. Open ones stay.
func (p *Proxy) MoveTo(upstream string) {
	p.tb.Helper()
	must(p.tb, "move a proxy", checkLoopback(upstream))
	p.link.upstream.Store(&upstream)
}

func (p *Proxy) close() {
	p.reopenableListener.shut()
	p.link.close()
	p.port.release()
}
