// Package batch is group commit: calls that arrive while others are in flight
// go out together, in order of arrival, and a lone call goes out at once.
package batch

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"
)

// MaxSize is the most calls in one batch.
const MaxSize = 500

// ErrClosed is the result of calls that were not sent before Close.
var ErrClosed = errors.New("the session is closed")

// A Call is one request in a batch, and the place for its result.
type Call[Req, Res any] struct {
	Req Req
	Res Res

	ctx      context.Context
	done     chan struct{}
	err      error
	finished bool
}

// Finish lets the caller go on ahead of the rest of the batch. Only the first
// Finish counts, and Res must not be touched after it.
func (c *Call[Req, Res]) Finish(err error) {
	if !c.finished {
		c.finished, c.err = true, err
		close(c.done)
	}
}

// Finished reports whether Finish has been called.
func (c *Call[Req, Res]) Finished() bool { return c.finished }

// A Batcher sends one batch at a time.
type Batcher[Req, Res any] struct {
	send    func(context.Context, []*Call[Req, Res]) error
	timeout time.Duration
	wake    chan struct{}
	stop    context.CancelFunc
	done    chan struct{}

	mu     sync.Mutex
	queue  []*Call[Req, Res]
	closed bool
}

// New starts a Batcher that gives each batch to send, with timeout to do it in.
// The calls that send has not finished get its error.
func New[Req, Res any](timeout time.Duration, send func(context.Context, []*Call[Req, Res]) error) *Batcher[Req, Res] {
	ctx, stop := context.WithCancel(context.Background())
	b := &Batcher[Req, Res]{send: send, timeout: timeout, wake: make(chan struct{}, 1), stop: stop, done: make(chan struct{})}
	go b.run(ctx)
	return b
}

// Do sends req and waits for its result, or for ctx to end. In that case req
// may still take effect, but not after any later request.
func (b *Batcher[Req, Res]) Do(ctx context.Context, req Req) (Res, error) {
	call := b.enqueue(ctx, req)
	select {
	case <-call.done:
		return call.Res, call.err
	case <-ctx.Done():
		var none Res
		return none, fmt.Errorf("no answer from the server: %w", ctx.Err())
	}
}

// Go sends req without waiting for its result.
func (b *Batcher[Req, Res]) Go(req Req) { b.enqueue(context.Background(), req) }

// Close interrupts the batch in flight and waits for it.
func (b *Batcher[Req, Res]) Close() {
	b.stop()
	<-b.done
}

func (b *Batcher[Req, Res]) enqueue(ctx context.Context, req Req) *Call[Req, Res] {
	call := &Call[Req, Res]{Req: req, ctx: ctx, done: make(chan struct{})}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		call.Finish(ErrClosed)
		return call
	}
	b.queue = append(b.queue, call)
	select {
	case b.wake <- struct{}{}:
	default:
	}
	return call
}

func (b *Batcher[Req, Res]) run(ctx context.Context) {
	defer close(b.done)
	for ctx.Err() == nil {
		calls := b.take()
		if len(calls) == 0 {
			select {
			case <-b.wake:
			case <-ctx.Done():
			}
			continue
		}
		sending, cancel := context.WithTimeout(ctx, b.timeout)
		err := b.send(sending, calls)
		cancel()
		for _, call := range calls {
			call.Finish(err)
		}
		if len(calls) > 1 {
			runtime.Gosched() // callers that come straight back share the next batch
		}
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed = true
	for _, call := range b.queue {
		call.Finish(ErrClosed)
	}
}

// take returns the next batch, less the calls whose callers have gone.
func (b *Batcher[Req, Res]) take() []*Call[Req, Res] {
	b.mu.Lock()
	defer b.mu.Unlock()
	calls := make([]*Call[Req, Res], 0, min(len(b.queue), MaxSize))
	for len(b.queue) > 0 && len(calls) < MaxSize {
		if call := b.queue[0]; call.ctx.Err() == nil {
			calls = append(calls, call)
		}
		b.queue[0], b.queue = nil, b.queue[1:]
	}
	return calls
}
