package servers

import (
	"time"

	"github.com/Shopify/toxiproxy/v2/stream"
	"github.com/Shopify/toxiproxy/v2/toxics"
)

const toxicType = "joblock_fault"

func init() { toxics.Register(toxicType, new(faultToxic)) }

// faultToxic is the toxic that applies a link's current fault to one direction of one connection. It stays in place
// for the connection's life, since adding and removing toxics can itself drop bytes.
type faultToxic struct {
	relay     *relay
	direction Direction
}

// Pipe treats the end of the stream like data: a cut-off peer does not learn that the other has hung up.
func (v *faultToxic) Pipe(stub *toxics.ToxicStub) {
	r, input := v.relay, stub.Input
	var queue []*stream.StreamChunk // a chunk without data is the end of the stream
	pending := 0
	hold := func(bytes int) {
		pending += bytes
		r.link.held.Add(int64(bytes))
	}
	defer func() {
		hold(-pending)
		if v.direction == Requests {
			r.dial() // after a reset this connects nowhere, and only frees those who wait for the server's socket
		}
		for range stub.Input {
			continue // toxiproxy's reader ends only once its last chunk is taken
		}
		stub.Close()
	}()

	for r.ctx.Err() == nil {
		f, changed := r.link.currentFault(r, v.direction, pending)
		if f.drop && pending > 0 {
			hold(-pending)
			if input == nil {
				queue = queue[len(queue)-1:]
			} else {
				queue = nil
			}
		}
		var due <-chan time.Time
		if !f.drop && !f.hold {
			if v.direction == Requests {
				r.dial()
			}
			if len(queue) > 0 {
				next := queue[0]
				if wait := time.Until(next.Timestamp.Add(f.delay)); wait > 0 {
					due = time.After(wait)
				} else if next.Data == nil {
					return
				} else {
					queue = queue[1:]
					hold(-len(next.Data))
					v.deliver(stub, next)
					continue
				}
			}
		}
		select {
		case chunk, open := <-input:
			if !open {
				input, chunk = nil, &stream.StreamChunk{Timestamp: time.Now()}
			}
			queue = append(queue, chunk)
			hold(len(chunk.Data))
		case <-due:
		case <-changed:
		case <-r.ctx.Done():
		}
	}
}

// deliver looks again for a reset, which may have come since the loop last did: the chunk could follow a gap.
func (v *faultToxic) deliver(stub *toxics.ToxicStub, chunk *stream.StreamChunk) {
	if v.relay.ctx.Err() == nil {
		stub.Output <- chunk
	}
}
