package locker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

// Info describes one lease, of any process.
type Info struct {
	Key     string
	Holder  string    // the name from [WithHolder]
	Label   string    // from [Label]
	Since   time.Time // when the store let the holder in, by the store's clock
	Fence   int64     // of the first lease, if the holder has passed the key on within its process
	Limit   int       // [SharedLimit] for a lease that is [Shared]
	Revoked bool      // it has been told to stop, and has not yet unlocked
	Waiting int       // processes in line for the key
}

// List returns the leases on keys that begin with prefix, ordered by key and
// then by fence. It is no snapshot: leases may come and go while it reads.
func (l *Locker) List(ctx context.Context, prefix string) ([]Info, error) {
	var entries []Entry
	err := l.callUntilClose(ctx, func(ctx context.Context) (err error) {
		entries, err = l.session.List(ctx, prefix)
		return err
	})
	if err != nil {
		return nil, storeError("list", prefix, err)
	}

	type waiter struct{ key, session string }
	seen := map[waiter]bool{}
	waitingProcesses := map[string]int{}
	for _, e := range entries {
		w := waiter{e.Key, e.Session}
		if !e.Held && !seen[w] {
			seen[w] = true
			waitingProcesses[e.Key]++
		}
	}
	infos := make([]Info, 0, len(entries))
	for _, e := range entries {
		if e.Held {
			infos = append(infos, Info{
				Key: e.Key, Holder: e.Holder, Label: e.Label, Since: e.Since, Fence: e.Fence << handOverBits,
				Limit: e.Limit, Revoked: e.Revoked, Waiting: waitingProcesses[e.Key],
			})
		}
	}
	slices.SortFunc(infos, func(a, b Info) int {
		return cmp.Or(cmp.Compare(a.Key, b.Key), cmp.Compare(a.Fence, b.Fence))
	})
	return infos, nil
}

// Revoke ends every lease on key, whoever holds it, and returns without
// waiting. At its next renewal a holder is cancelled with [ErrRevoked], and the
// key is freed when it unlocks, or one lease time later. A free key is no
// error. After an error the leases may or may not be revoked.
func (l *Locker) Revoke(ctx context.Context, key string) error {
	if err := validateKey(key); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*l.timeout)
	defer cancel()
	if err := l.callUntilClose(ctx, func(ctx context.Context) error { return l.session.Revoke(ctx, key) }); err != nil {
		return storeError("revoke", key, err)
	}
	signal(l.renewNow) // the holder may be this process
	return nil
}

// Health is what [Locker.Check] finds.
type Health struct {
	Take, Renew, Release time.Duration // how long each step took
	Weaknesses           []string      // server settings that weaken the promises
}

// Check takes, renews and releases a key of its own, and asks the store about
// its settings.
func (l *Locker) Check(ctx context.Context) (Health, error) {
	var h Health
	began := time.Now()
	lease, err := l.Lock(ctx, "joblock:check:"+l.id, WaitAtMost(l.timeout))
	if err != nil {
		return h, err
	}
	taken := time.Now()
	renewErr := l.callUntilClose(ctx, func(ctx context.Context) error {
		if _, err := l.renew(ctx, []*claim{lease.claim}); err != nil {
			return storeError("renew", lease.Key(), err)
		}
		return nil
	})
	renewed := time.Now()
	if err := errors.Join(renewErr, lease.Unlock()); err != nil {
		return h, err
	}
	h.Take, h.Renew, h.Release = taken.Sub(began), renewed.Sub(taken), time.Since(renewed)

	ctx, cancel := context.WithTimeout(ctx, 2*l.timeout)
	defer cancel()
	err = l.callUntilClose(ctx, func(ctx context.Context) (err error) {
		h.Weaknesses, err = l.session.Weaknesses(ctx)
		return err
	})
	if err != nil {
		return h, fmt.Errorf("joblock: read the store's settings: %w", err)
	}
	return h, nil
}

// callUntilClose makes a call to the store that Close interrupts.
func (l *Locker) callUntilClose(ctx context.Context, call func(context.Context) error) error {
	if l.isClosing() {
		return ErrClosed
	}
	return l.useSession(func() error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(l.open, cancel)()
		err := call(ctx)
		if err != nil && l.isClosing() {
			return ErrClosed
		}
		return err
	})
}
