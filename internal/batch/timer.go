package batch

import (
	"sync/atomic"
	"time"
)

// A Timer lets the sender of batches come back to something later. Set and
// Stop are for one goroutine at a time.
type Timer struct {
	set   atomic.Bool
	timer *time.Timer
}

// NewTimer returns a Timer that calls fire, which must not block.
func NewTimer(fire func()) *Timer {
	t := &Timer{}
	t.timer = time.AfterFunc(time.Hour, func() {
		t.set.Store(false)
		fire()
	})
	t.Stop()
	return t
}

// Set has the timer fire after d, unless it is set already.
func (t *Timer) Set(d time.Duration) {
	if !t.set.Swap(true) {
		t.timer.Reset(d)
	}
}

// Stop keeps the timer from firing.
func (t *Timer) Stop() { t.timer.Stop() }
