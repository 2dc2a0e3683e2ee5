package asynqlock

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/middleware/asynqlock/internal/broker"
)

// ErrSteppedAside is what a lock middleware on a [Server] returns, to the
// middleware around it, for a task that is to come back later. It is no failure,
// and the task comes back whatever that middleware makes of it, unless it tries
// again and gets that same key.
var ErrSteppedAside = errors.New("joblock: stepped aside")

var errOthersAhead = errors.New("older tasks wait for the key")

const (
	// askingTime is the longest that a task keeps its slot for one answer from
	// the store or from Redis. Without one by then, it steps aside.
	askingTime = 250 * time.Millisecond

	// askAgainAfter is when a task comes back that may wait no longer, and has
	// not been able to learn whether its key is busy.
	askAgainAfter = 5 * time.Second
)

type scopeKey struct{}

// A scope is in the context of each handler on a Server. Stacked lock
// middlewares share its attempt.
type scope struct {
	*attempt
	held []lock // of the middlewares around this one, outermost first
}

// run calls job under k if the key can be had now, and otherwise has the task
// step aside.
func (s scope) run(ctx context.Context, k lock, job func(context.Context) error) error {
	s.server.sweeper.reportTo(k.locker)
	mayWait := !k.Bounded || s.TimedWait() < k.Wait

	lease, err := s.acquire(ctx, k, mayWait)
	if err == nil {
		began := false
		err = lease.Do(ctx, func(ctx context.Context) error {
			if err := s.leaveBacklog(ctx, k); err != nil {
				return err
			}
			began = true
			s.cancelParking(k)
			return job(context.WithValue(ctx, scopeKey{}, scope{s.attempt, append(slices.Clip(s.held), k)}))
		}, k.options())
		if began {
			return err
		}
	}
	if endsTheTask(ctx, err, mayWait) {
		return k.unlessSkipped(err)
	}
	if s.collapses(ctx, k) {
		k.locker.Observe(ctx, locker.Event{Kind: locker.EventWait, Key: k.key})
		k.locker.Observe(ctx, locker.Event{Kind: locker.EventSkip, Key: k.key})
		return nil
	}
	s.setParking(s.parkingFor(k))
	// The cause is only text, or a middleware further out could take it for its own ErrBusy.
	return fmt.Errorf("%w: key %q: %s", ErrSteppedAside, k.key, err.Error())
}

// acquire takes the lease that came with the task, or else tries once for one.
func (s scope) acquire(ctx context.Context, k lock, mayWait bool) (*locker.Lease, error) {
	if lease, ok := s.takeGrant(k); ok {
		return lease, nil
	}
	// A task that may not wait has no turn to take, and only the store can say that its key is busy.
	if _, nested := locker.LeaseFor(ctx, k.key); mayWait && !nested {
		if err := s.checkTurn(ctx, k); err != nil {
			return nil, err
		}
	}
	ctx, cancel := askingContext(ctx)
	defer cancel()
	k.Bounded, k.Wait, k.Skip = true, 0, k.Skip && !mayWait
	return k.acquire(ctx)
}

// checkTurn returns nil if no older task waits for the key. The key itself does
// not show that, for it is free between two turns and after a restart.
func (s scope) checkTurn(ctx context.Context, k lock) error {
	if !s.QueueHasBacklogs {
		return nil
	}
	backlog := backlogName(k)
	if !s.HasWaited() && s.server.waiters.waitsFor(s.Queue, backlog) {
		return errOthersAhead
	}
	ahead, err := askRedis(ctx, func(ctx context.Context) (bool, error) { return s.OthersAreAhead(ctx, backlog) })
	if ahead {
		return errOthersAhead
	}
	return err
}

// leaveBacklog is for a task that came back without a lease, and has got one
// itself. Its server then waits for the key on behalf of the rest.
func (s scope) leaveBacklog(ctx context.Context, k lock) error {
	if s.Backlog == "" || s.Backlog != backlogName(k) {
		return nil
	}
	othersWait, err := askRedis(ctx, func(ctx context.Context) (bool, error) { return s.Leave(ctx, s.Backlog) })
	if othersWait {
		s.server.waiters.add(waitRequest{queue: s.Queue, locks: []lock{k}, afterTurn: true})
	}
	return err
}

// collapses reports whether Collapse makes the task needless. If Redis does not
// say, the task waits and runs. No later task relies on one that may give up waiting.
func (s scope) collapses(ctx context.Context, k lock) bool {
	if k.collapseType == "" {
		return false
	}
	_, hasDeadline := s.Deadline()
	mayGiveUp := hasDeadline || k.Bounded || slices.ContainsFunc(s.held, func(outer lock) bool { return outer.Bounded })
	collapsed, _ := askRedis(ctx, func(ctx context.Context) (bool, error) {
		return s.Collapse(ctx, backlogName(k), k.collapseType, !mayGiveUp)
	})
	return collapsed
}

// endsTheTask reports whether an error in getting a key is the task's result: the
// end of its time to wait, a mistake that waiting cannot mend, or a cancellation
// that is not the end of an outer lease.
func endsTheTask(ctx context.Context, err error, mayWait bool) bool {
	if cause := context.Cause(ctx); cause != nil {
		return !errors.Is(cause, locker.ErrLost) && !errors.Is(cause, locker.ErrClosed)
	}
	if errors.Is(err, locker.ErrBusy) {
		return !mayWait
	}
	return errors.Is(err, locker.ErrNested) || errors.Is(err, locker.ErrRefused)
}

// parkingFor says how the task is to wait, now that it cannot have k. Usually it
// waits for k alone. But if it came with the lease of a middleware further in,
// or has several keys and has waited before, it waits for all of its keys together,
// or it might be granted each in turn for ever and never all at once.
func (s scope) parkingFor(k lock) *parking {
	p := &parking{attempt: s.attempt, locks: []lock{k}}
	outer := append(slices.Clip(s.held), k)
	isOneOfSeveral := k.isLater || len(k.laterKeys) > 0
	for _, key := range k.laterKeys {
		later := k
		later.key = key
		outer = append(outer, later)
	}
	inner := slices.DeleteFunc(s.unusedLocks(), func(granted lock) bool {
		return slices.ContainsFunc(outer, func(o lock) bool { return o.key == granted.key })
	})
	if len(inner) > 0 || isOneOfSeveral && s.HasWaited() {
		p.locks = slices.Concat(outer, inner)
	}
	p.place.Turn = turnOf(p.locks)

	returnBy := func(t time.Time) {
		if p.place.ReturnAt.IsZero() || t.Before(p.place.ReturnAt) {
			p.place.ReturnAt = t
		}
	}
	if deadline, ok := s.Deadline(); ok {
		returnBy(deadline)
	}
	for _, waited := range append(inner, k) {
		if !waited.Bounded {
			continue
		}
		p.place.StartTimer = true
		left := waited.Wait - s.TimedWait()
		if left <= 0 {
			left = askAgainAfter
		}
		returnBy(time.Now().Add(left))
	}
	return p
}

// A parking is the error that asynq gets for a task that steps aside.
type parking struct {
	attempt *attempt
	locks   []lock // that it waits for, outermost first
	place   broker.Place
}

func (*parking) Error() string { return ErrSteppedAside.Error() }

// askingContext leaves most of the task's time for its work.
func askingContext(ctx context.Context) (context.Context, context.CancelFunc) {
	limit := askingTime
	if deadline, ok := ctx.Deadline(); ok {
		limit = min(limit, time.Until(deadline)/4)
	}
	return context.WithTimeout(ctx, limit)
}

// askRedis bounds a call itself, since go-redis does not end one with its context.
// One that is left behind ends with the client's own timeouts.
func askRedis(ctx context.Context, call func(context.Context) (bool, error)) (bool, error) {
	ctx, cancel := askingContext(ctx)
	defer cancel()
	var answer bool
	done := make(chan error, 1)
	go func() {
		var err error
		answer, err = call(ctx)
		done <- err
	}()
	select {
	case err := <-done:
		return answer, err
	case <-ctx.Done():
		return false, fmt.Errorf("no answer from the queue's Redis: %w", ctx.Err())
	}
}
