// Package batch is group commit: calls that arrive while others are in flight
// go out together, in order of arrival, and a lone call goes out at once.
package batch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// MaxSize is the most calls in one batch.
const MaxSize = 500

var (
	// ErrClosed is the result of calls that were not sent before Close.
	ErrClosed = errors.New("the session is closed")
	// ErrAgain from a sender puts its unfinished calls first in the next batch.
	ErrAgain = errors.New("send these again")
)

// A Call is one request in a batch, and the place for its result.
type Call[Req, Res any] struct {
	Req Req
	Res Res

	ctx      context.Context
	done     chan struct{}
	waking   *sync.WaitGroup
	awaited  atomic.Bool // whoever clears it decides whether the caller gets the result
	err      error
	finished bool
}

// Finish lets the caller go on ahead of the rest of the batch. Only the first
// Finish counts, and Res must not be touched after it.
func (c *Call[Req, Res]) Finish(err error) {
	if c.finished {
		return
	}
	c.finished, c.err = true, err
	if c.awaited.Swap(false) {
		c.waking.Add(1)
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
	waking  sync.WaitGroup // callers that have a result and have yet to run
	sending sync.Mutex     // free only while the Batcher is idle

	mu     sync.Mutex
	queue  []*Call[Req, Res]
	closed bool
}

// New starts a Batcher that gives each batch to send, with timeout to do it in.
// The calls that send has not finished get its error.
func New[Req, Res any](timeout time.Duration, send func(context.Context, []*Call[Req, Res]) error) *Batcher[Req, Res] {
	ctx, stop := context.WithCancel(context.Background())
	b := &Batcher[Req, Res]{
		send: send, timeout: timeout,
		wake: make(chan struct{}, 1), stop: stop, done: make(chan struct{}),
	}
	go b.run(ctx)
	return b
}

// Do sends req and waits for its result, or for ctx to end. In that case req
// may still take effect, but not after any later request.
func (b *Batcher[Req, Res]) Do(ctx context.Context, req Req) (Res, error) {
	var none Res
	call := &Call[Req, Res]{Req: req, ctx: ctx, done: make(chan struct{}), waking: &b.waking}
	call.awaited.Store(true)
	if !b.enqueue(call) {
		return none, ErrClosed
	}
	select {
	case <-call.done:
	case <-ctx.Done():
		if call.awaited.Swap(false) {
			return none, fmt.Errorf("no answer from the server: %w", ctx.Err())
		}
		<-call.done
	}
	b.waking.Done()
	return call.Res, call.err
}

// SendIfIdle sends req as a batch of its own, unless there are other calls. It does so on the
// caller's goroutine, which saves waking a thread. So it returns only when the sender
// does, which must be in a bounded time, and never with ErrAgain for a lone call.
func (b *Batcher[Req, Res]) SendIfIdle(ctx context.Context, req Req) (sent bool, err error) {
	if !b.sending.TryLock() {
		return false, nil
	}
	defer b.sending.Unlock()
	b.mu.Lock()
	othersWait := len(b.queue) > 0
	b.mu.Unlock()
	if othersWait {
		return false, nil
	}
	call := &Call[Req, Res]{Req: req}
	call.Finish(b.send(ctx, []*Call[Req, Res]{call}))
	return true, call.err
}

// DoEventually is Do for a request that the sender must see, and that is safe to
// repeat. If ctx ends it is sent again, since it may have been left out.
func (b *Batcher[Req, Res]) DoEventually(ctx context.Context, req Req) error {
	_, err := b.Do(ctx, req)
	if ctx.Err() != nil {
		b.Go(req)
	}
	return err
}

// Go sends req without waiting for its result.
func (b *Batcher[Req, Res]) Go(req Req) {
	b.enqueue(&Call[Req, Res]{Req: req, ctx: context.Background()})
}

// Close interrupts the batch in flight and waits for it.
func (b *Batcher[Req, Res]) Close() {
	b.stop()
	<-b.done
}

func (b *Batcher[Req, Res]) enqueue(call *Call[Req, Res]) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return false
	}
	b.queue = append(b.queue, call)
	if len(b.queue) == 1 {
		select {
		case b.wake <- struct{}{}:
		default:
		}
	}
	return true
}

func (b *Batcher[Req, Res]) run(ctx context.Context) {
	defer close(b.done)
	b.sending.Lock()
	var unfinished []*Call[Req, Res]
	for ctx.Err() == nil {
		calls := b.take(unfinished)
		if len(calls) == 0 {
			unfinished = nil
			b.sending.Unlock()
			select {
			case <-b.wake:
			case <-ctx.Done():
			}
			b.sending.Lock()
			continue
		}
		unfinished = b.sendBatch(ctx, calls)
		b.waking.Wait() // so that callers who come straight back share the next batch
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed = true
	for _, call := range append(unfinished, b.queue...) {
		call.Finish(ErrClosed)
	}
}

// sendBatch returns the calls to send again.
func (b *Batcher[Req, Res]) sendBatch(ctx context.Context, calls []*Call[Req, Res]) []*Call[Req, Res] {
	ctx, cancel := context.WithTimeout(ctx, b.timeout)
	defer cancel()
	err := b.send(ctx, calls)
	if errors.Is(err, ErrAgain) {
		return calls
	}
	for _, call := range calls {
		call.Finish(err)
	}
	return nil
}

// take fills up a batch, and leaves out the calls whose callers have gone.
func (b *Batcher[Req, Res]) take(calls []*Call[Req, Res]) []*Call[Req, Res] {
	b.mu.Lock()
	defer b.mu.Unlock()
	for {
		n := min(len(b.queue), MaxSize-len(calls))
		calls = slices.DeleteFunc(append(calls, b.queue[:n]...), func(c *Call[Req, Res]) bool {
			return c.finished || c.ctx.Err() != nil
		})
		clear(b.queue[:n])
		if n == len(b.queue) {
			b.queue = b.queue[:0]
			return calls
		}
		b.queue = b.queue[n:]
		if len(calls) == MaxSize {
			return calls
		}
	}
}
