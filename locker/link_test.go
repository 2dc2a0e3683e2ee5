package locker_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/joblock/joblock/locker"
)

var (
	errDown   = errors.New("connection reset")
	errDenied = fmt.Errorf("%w: wrong password", locker.ErrRefused)
)

type op string

const (
	opTry     op = "Try"
	opRenew   op = "Renew"
	opRelease op = "Release"
	opMark    op = "Mark"
	opOperate op = "List, Revoke or Weaknesses"
)

var allOps = []op{opTry, opRenew, opRelease, opMark, opOperate}

// A fault stands between a call and the store, which it reaches through apply.
type fault func(ctx context.Context, apply func()) error

func healthy(_ context.Context, apply func()) error   { apply(); return nil }
func lostRequest(context.Context, func()) error       { return errDown }
func lostReply(_ context.Context, apply func()) error { apply(); return errDown }
func refusal(context.Context, func()) error           { return errDenied }
func hang(ctx context.Context, _ func()) error        { <-ctx.Done(); return ctx.Err() }
func hangAfter(ctx context.Context, apply func()) error {
	apply()
	return hang(ctx, nil)
}

// appliedLate fails at once, and yet reaches the store after d.
func appliedLate(d time.Duration) fault {
	return func(_ context.Context, apply func()) error {
		time.AfterFunc(d, apply)
		return errDown
	}
}

// slowReply and slowRequest ignore the call's deadline, as some clients do.
func slowReply(d time.Duration) fault {
	return func(_ context.Context, apply func()) error { apply(); time.Sleep(d); return nil }
}

func slowRequest(d time.Duration) fault {
	return func(_ context.Context, apply func()) error { time.Sleep(d); apply(); return nil }
}

// outages are the ways in which a store can be away.
var outages = map[string]fault{
	"lost requests": lostRequest,
	"lost replies":  lostReply,
	"hang":          hang,
	"one way":       hangAfter,
}

// A link is one Locker's faulty way to a store. It also checks that the Locker
// keeps its side of the Session contract.
type link struct {
	locker.Store
	t assert.TestingT

	mu          sync.Mutex
	faults      map[op]fault
	next        map[op][]fault
	calls       map[op]int
	inFlight    map[string]bool
	active      int
	closes      int
	admitDelays []time.Duration // each Admit is delivered once for each; nil is once, at once
	pausedUntil time.Time
	rewrite     func(*locker.Renewal)

	applying sync.Mutex
	session  locker.Session
	tried    map[locker.ClaimID]locker.Claim
	released map[locker.ClaimID]bool
}

func newLink(t assert.TestingT, store locker.Store) *link {
	return &link{
		Store: store, t: t, faults: map[op]fault{}, next: map[op][]fault{}, calls: map[op]int{},
		inFlight: map[string]bool{}, tried: map[locker.ClaimID]locker.Claim{}, released: map[locker.ClaimID]bool{},
	}
}

func (k *link) with(change func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	change()
}

// fail applies f to every call of ops, or of any kind if there are none.
func (k *link) fail(f fault, ops ...op) {
	if len(ops) == 0 {
		ops = allOps
	}
	k.with(func() {
		for _, o := range ops {
			k.faults[o] = f
		}
	})
}

// failNext applies each fault to one call.
func (k *link) failNext(o op, faults ...fault) {
	k.with(func() { k.next[o] = append(k.next[o], faults...) })
}

func (k *link) heal() { k.with(func() { clear(k.faults); clear(k.next) }) }

func (k *link) delayAdmits(delays ...time.Duration) { k.with(func() { k.admitDelays = delays }) }

func (k *link) count(o op) (n int) {
	k.with(func() { n = k.calls[o] })
	return n
}

// erase takes the session's claims from the store behind the Locker's back.
func (k *link) erase() {
	k.applying.Lock()
	defer k.applying.Unlock()
	for _, c := range k.tried {
		assert.NoError(k.t, k.session.Release(context.Background(), c))
	}
}

// through makes one call. No two calls of one callID may be in flight together.
func through[T any](ctx context.Context, k *link, o op, callID string, call func() (T, error)) (T, error) {
	f := fault(healthy)
	k.with(func() {
		assert.Zero(k.t, k.closes, "%s after Close", o)
		assert.False(k.t, k.inFlight[callID], "two calls at once for %s", callID)
		k.inFlight[callID] = callID != ""
		k.active++
		k.calls[o]++
		if next := k.next[o]; len(next) > 0 {
			f, k.next[o] = next[0], next[1:]
		} else if k.faults[o] != nil {
			f = k.faults[o]
		}
	})
	defer k.with(func() { delete(k.inFlight, callID); k.active-- })

	var result, none T
	err := f(ctx, func() {
		k.applying.Lock()
		defer k.applying.Unlock()
		var err error
		result, err = call()
		assert.NoError(k.t, err)
	})
	if err != nil {
		return none, err
	}
	return result, nil
}

func (k *link) Open(ctx context.Context, cfg locker.SessionConfig) (_ locker.Session, err error) {
	admit := cfg.Admit
	cfg.Admit = func(id locker.ClaimID, fence int64) {
		var delays []time.Duration
		k.with(func() { delays = k.admitDelays })
		if delays == nil {
			admit(id, fence)
		}
		for _, d := range delays {
			time.AfterFunc(d, func() { admit(id, fence) })
		}
	}
	k.session, err = k.Store.Open(ctx, cfg)
	return linkSession{k}, err
}

type linkSession struct{ *link }

func (s linkSession) Try(ctx context.Context, c locker.Claim) (locker.Answer, error) {
	return through(ctx, s.link, opTry, fmt.Sprint("claim ", c.ID), func() (locker.Answer, error) {
		var pause time.Duration
		s.with(func() { pause = time.Until(s.pausedUntil) })
		switch {
		case pause > 0:
			return locker.Answer{Standing: locker.Paused, RetryAfter: pause}, nil
		case s.released[c.ID]: // Release is for good
			return locker.Answer{Standing: locker.Busy}, nil
		}
		s.tried[c.ID] = c
		return s.session.Try(ctx, c)
	})
}

func (s linkSession) Release(ctx context.Context, c locker.Claim) error {
	_, err := through(ctx, s.link, opRelease, fmt.Sprint("claim ", c.ID), func() (struct{}, error) {
		s.released[c.ID] = true
		return struct{}{}, s.session.Release(ctx, c)
	})
	return err
}

func (s linkSession) Renew(ctx context.Context, claims []locker.Claim) (locker.Renewal, error) {
	return through(ctx, s.link, opRenew, "Renew", func() (locker.Renewal, error) {
		renewal, err := s.session.Renew(ctx, claims)
		s.with(func() {
			if s.rewrite != nil {
				s.rewrite(&renewal)
			}
		})
		return renewal, err
	})
}

func (s linkSession) Mark(ctx context.Context, key string, raiseTo time.Time) (mark, now time.Time, err error) {
	mark, err = through(ctx, s.link, opMark, "", func() (time.Time, error) {
		mark, _, err := s.session.Mark(ctx, key, raiseTo)
		return mark, err
	})
	return mark, time.Now(), err
}

func (s linkSession) List(ctx context.Context, prefix string) ([]locker.Entry, error) {
	return through(ctx, s.link, opOperate, "", func() ([]locker.Entry, error) { return s.session.List(ctx, prefix) })
}

func (s linkSession) Revoke(ctx context.Context, key string) error {
	_, err := through(ctx, s.link, opOperate, "", func() (struct{}, error) { return struct{}{}, s.session.Revoke(ctx, key) })
	return err
}

func (s linkSession) Weaknesses(ctx context.Context) ([]string, error) {
	return through(ctx, s.link, opOperate, "", func() ([]string, error) { return s.session.Weaknesses(ctx) })
}

func (s linkSession) Close() error {
	s.with(func() {
		assert.Zero(s.t, s.active, "calls in flight at Close")
		s.closes++
	})
	return s.session.Close()
}

func (s linkSession) SwapRecord(ctx context.Context, r locker.Record) (locker.Record, error) {
	return s.session.SwapRecord(ctx, r)
}

func (s linkSession) Records(ctx context.Context, prefix string) ([]locker.Record, error) {
	return s.session.Records(ctx, prefix)
}
