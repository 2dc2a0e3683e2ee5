package batch

import (
	"sync/atomic"
	"time"
)

// An Alarm lets the sender of batches come back to something later. Set and
// Stop are for one goroutine at a time.
type Alarm struct {
	set   atomic.Bool
	timer *time.Timer
}

// NewAlarm returns an Alarm that calls ring, which must not block.
func NewAlarm(ring func()) *Alarm {
	a := &Alarm{}
	a.timer = time.AfterFunc(time.Hour, func() {
		a.set.Store(false)
		ring()
	})
	a.Stop()
	return a
}

// Set has the alarm ring after d, unless it is set already.
func (a *Alarm) Set(d time.Duration) {
	if !a.set.Swap(true) {
		a.timer.Reset(d)
	}
}

// Stop keeps the alarm from ringing.
func (a *Alarm) Stop() { a.timer.Stop() }
