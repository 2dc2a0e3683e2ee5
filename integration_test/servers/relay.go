package servers

import (
	"context"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/Shopify/toxiproxy/v2"
	"github.com/Shopify/toxiproxy/v2/stream"
	"github.com/rs/zerolog"
)

var silentToxiproxy = toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())

// relay is one connection through a link. Toxiproxy moves its bytes, but the sockets are ours: toxiproxy's own
// listener can neither tell who is calling, nor reset one connection, nor keep a new one from reaching the server.
type relay struct {
	link   *link
	client *net.TCPConn
	server *net.TCPConn // nil if unreachable; set before dialled is closed
	gaps   Direction    // where bytes were lost; guarded by link.mu

	ctx     context.Context // ends when the connection is reset
	cancel  context.CancelFunc
	dial    func() // reaches for the server, the first time that requests may pass
	dialled chan struct{}
	flowing sync.WaitGroup // one count for each direction
}

func newRelay(l *link, client *net.TCPConn) *relay {
	r := &relay{link: l, client: client, dialled: make(chan struct{})}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	r.dial = sync.OnceFunc(func() {
		defer close(r.dialled)
		for began := time.Now(); r.ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			if conn, err := new(net.Dialer).DialContext(r.ctx, "tcp", *l.upstream.Load()); err == nil {
				r.server = conn.(*net.TCPConn)
				return
			}
			if time.Since(began) >= l.redialFor {
				return
			}
		}
	})
	return r
}

// run returns when both directions have ended and both sockets are closed.
func (r *relay) run() {
	defer r.cancel()
	client := &socket{r, func() *net.TCPConn { return r.client }}
	server := &socket{r, func() *net.TCPConn { <-r.dialled; return r.server }}
	pipes := toxiproxy.NewProxy(silentToxiproxy, "", "", *r.link.upstream.Load()).Toxics
	r.flowing.Add(2)
	r.flow(pipes, Requests, stream.Upstream, client, server)
	r.flow(pipes, Replies, stream.Downstream, server, client)

	var aborting sync.WaitGroup
	aborting.Add(1)
	stop := context.AfterFunc(r.ctx, func() {
		defer aborting.Done()
		abort(server.conn())
	})
	r.flowing.Wait()
	if !stop() {
		aborting.Wait()
	}
	if r.ctx.Err() != nil { // or an orderly close could get ahead of the reset
		abort(r.client)
		abort(server.conn())
	}
	_ = r.client.Close()
	if conn := server.conn(); conn != nil {
		_ = conn.Close()
	}
}

func (r *relay) flow(pipes *toxiproxy.ToxicCollection, d Direction, way stream.Direction, from, to *socket) {
	toxic, err := pipes.AddToxicJson(strings.NewReader(fmt.Sprintf(`{"type":%q,"stream":%q}`, toxicType, way)))
	if err != nil {
		panic(err) // the description is a constant
	}
	*toxic.Toxic.(*faultToxic) = faultToxic{r, d}
	pipes.StartLink(silentToxiproxy, way.String(), from, to, way)
}

// reset ends the connection at once. Nothing that is still pending gets delivered.
func (r *relay) reset() {
	r.cancel()
	abort(r.client)
}

// abort closes conn with a TCP reset.
func abort(conn *net.TCPConn) {
	if conn != nil {
		_ = conn.SetLinger(0)
		_ = conn.Close()
	}
}

// socket is one end of a relay as toxiproxy sees it. An unreachable server looks like one that hung up at once.
type socket struct {
	relay *relay
	conn  func() *net.TCPConn
}

func (s *socket) Read(p []byte) (int, error) {
	if conn := s.conn(); conn != nil {
		return conn.Read(p)
	}
	return 0, io.EOF
}

// Write never fails, because toxiproxy leaks a link's goroutines when it does. The other direction reports the break.
func (s *socket) Write(p []byte) (int, error) {
	if conn := s.conn(); conn != nil {
		n, _ := conn.Write(p)
		s.relay.link.carried.Add(int64(n))
	}
	return len(p), nil
}

// Close passes on the end of one direction; the other may still have bytes on their way.
func (s *socket) Close() error {
	defer s.relay.flowing.Done()
	if conn := s.conn(); conn != nil && s.relay.ctx.Err() == nil {
		return conn.CloseWrite()
	}
	return nil
}
