package locker

import (
	"context"
	"log/slog"
	"runtime/debug"
	"sync/atomic"
	"time"
)

// A call is overdue while it runs on after its caller has stopped waiting.
const (
	stopWaitingAt = 16     // calls have become overdue since any last returned; further ones are not waited for
	stopCallingAt = 10_000 // calls are overdue; further ones are dropped
)

// A callbackRunner calls the user's logger or observer, which may block or panic.
type callbackRunner struct {
	wait            time.Duration
	logger          *slog.Logger // for the callback's own faults
	overdue         atomic.Int64
	sinceLastReturn atomic.Int64 // calls that have become overdue
	hasDropped      atomic.Bool
}

// run waits for fn, so that events keep their order, but not for long.
func (r *callbackRunner) run(fn func()) {
	if r.overdue.Load() >= stopCallingAt {
		if !r.hasDropped.Swap(true) {
			r.logger.Error("joblock: the observer is blocked, and events are being dropped")
		}
		return
	}
	wait := r.wait
	if r.sinceLastReturn.Load() >= stopWaitingAt {
		wait = 0
	}
	returned := make(chan struct{})
	go func() {
		defer close(returned)
		defer func() {
			r.sinceLastReturn.Store(0)
			if value := recover(); value != nil {
				r.logger.Error("joblock: the observer panicked", "panic", value, "stack", string(debug.Stack()))
			}
		}()
		fn()
	}()
	select {
	case <-returned:
	case <-time.After(wait):
		r.overdue.Add(1)
		r.sinceLastReturn.Add(1)
		go func() {
			<-returned
			r.overdue.Add(-1)
		}()
	}
}

// isolateCallbacks returns a logger and an observer that call those of cfg through
// a callbackRunner. The observer is nil if cfg has none.
func isolateCallbacks(cfg config) (*slog.Logger, Observer) {
	wait := min(cfg.ttl, DefaultTTL) / 20
	logger := slog.New(isolatedHandler{cfg.logger.Handler(), &callbackRunner{wait: wait, logger: slog.New(slog.DiscardHandler)}})
	if cfg.observer == nil {
		return logger, nil
	}
	runner := &callbackRunner{wait: wait, logger: logger}
	return logger, ObserverFunc(func(ctx context.Context, e Event) {
		runner.run(func() { cfg.observer.Observe(ctx, e) })
	})
}

type isolatedHandler struct {
	slog.Handler
	runner *callbackRunner
}

func (h isolatedHandler) Handle(ctx context.Context, record slog.Record) error {
	record = record.Clone()
	h.runner.run(func() { _ = h.Handler.Handle(ctx, record) }) // slog.Logger ignores the error too
	return nil
}

func (h isolatedHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return isolatedHandler{h.Handler.WithAttrs(attrs), h.runner}
}

func (h isolatedHandler) WithGroup(name string) slog.Handler {
	return isolatedHandler{h.Handler.WithGroup(name), h.runner}
}
