package servers

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
)

// Network is one client's view of many servers: each address that it dials gets a Proxy. The Network's own Faults
// strike them all, including those not dialled yet; To gives the faults of one.
type Network struct {
	Faults
	URL string // lets another process use this Network, through DialThrough

	mu      sync.Mutex
	proxies map[string]*Proxy // nil once closed
	// template is never dialled. It suffers every fault of the whole Network, and new proxies start as copies of it.
	template *Proxy
}

// NewNetwork starts a network with no faults.
func NewNetwork(tb TB) *Network {
	tb.Helper()
	n := &Network{proxies: map[string]*Proxy{}, template: NewProxy(tb, loopback+":0")}
	n.Faults = Faults{tb: tb, apply: n.applyToAll, visit: n.visitAll}
	directory := httptest.NewServer(http.HandlerFunc(n.lookUp))
	n.URL = directory.URL
	tb.Cleanup(func() {
		directory.Close()
		n.mu.Lock()
		defer n.mu.Unlock()
		for _, p := range n.proxies {
			p.close()
		}
		n.proxies = nil
	})
	return n
}

// Dial connects to addr through its proxy. It fits go-redis's Dialer option.
func (n *Network) Dial(ctx context.Context, network, addr string) (net.Conn, error) {
	p, err := n.proxyFor(addr)
	if err != nil {
		return nil, err
	}
	return new(net.Dialer).DialContext(ctx, network, p.Addr)
}

// To returns the proxy for one address.
func (n *Network) To(addr string) *Proxy {
	n.tb.Helper()
	p, err := n.proxyFor(addr)
	must(n.tb, "start a proxy", err)
	return p
}

// DialThrough returns the Dial of the Network with this URL, for use in a worker process.
func DialThrough(url string) func(ctx context.Context, network, addr string) (net.Conn, error) {
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(addr))
		if err != nil {
			return nil, err
		}
		response, err := client.Do(request)
		if err != nil {
			return nil, err
		}
		defer func() { _ = response.Body.Close() }()
		answer, err := io.ReadAll(response.Body)
		if err != nil {
			return nil, err
		}
		if response.StatusCode != http.StatusOK {
			return nil, fmt.Errorf("servers: %s", strings.TrimSpace(string(answer)))
		}
		return new(net.Dialer).DialContext(ctx, network, string(answer))
	}
}

func (n *Network) lookUp(w http.ResponseWriter, r *http.Request) {
	addr, err := io.ReadAll(r.Body)
	var p *Proxy
	if err == nil {
		p, err = n.proxyFor(string(addr))
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	_, _ = io.WriteString(w, p.Addr)
}

func (n *Network) proxyFor(addr string) (*Proxy, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.proxies == nil {
		return nil, net.ErrClosed
	}
	if p := n.proxies[addr]; p != nil {
		return p, nil
	}
	p, err := newProxy(n.tb, addr)
	if err != nil {
		return nil, err
	}
	// The template changes only under n.mu.
	for d, f := range n.template.link.faults {
		p.link.set(d, f)
	}
	if n.template.reopenableListener.listener == nil {
		p.reopenableListener.shut()
	}
	n.proxies[addr] = p
	return p, nil
}

func (n *Network) applyToAll(change func(*Proxy) error) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	err := change(n.template)
	for _, p := range n.proxies {
		err = errors.Join(err, change(p))
	}
	return err
}

func (n *Network) visitAll(look func(*Proxy)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, p := range n.proxies {
		look(p)
	}
}
