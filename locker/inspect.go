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
	Holder  string    // the label from [WithHolder]
	Since   time.Time // when the store let the holder in, by the store's clock
	Fence   int64     // of the first lease, if the holder has passed the key on within its process
	Limit   int
	Revoked bool // it has been told to stop, and has not yet unlocked
	Waiting int  // processes in line for the key
}

// List returns the leases on keys that begin with prefix, ordered by key and
// then by fence. It is no snapshot: leases may come and go while it reads.
func (l *Locker) List(ctx context.Context, prefix string) ([]Info, error) {
	var entries []Entry
	err := l.operate(ctx, func(ctx context.Context) (err error) {
		entries, err = l.session.List(ctx, prefix)
		return err
	})
	if err != nil {
		return nil, storeError("list", prefix, err)
	}

	type waiter struct{ key, session string }
	seen, waiting := map[waiter]bool{}, map[string]int{}
	for _, e := range entries {
		if w := (waiter{e.Key, e.Session}); !e.Held && !seen[w] {
			seen[w] = true
			waiting[e.Key]++
		}
	}
	infos := make([]Info, 0, len(entries))
	for _, e := range entries {
		if e.Held {
			infos = append(infos, Info{
				Key: e.Key, Holder: e.Holder, Since: e.Since, Fence: e.Fence << handOverBits,
				Limit: e.Limit, Revoked: e.Revoked, Waiting: waiting[e.Key],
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
	err := l.operate(ctx, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, 2*l.timeout)
		defer cancel()
		return l.session.Revoke(ctx, key)
	})
	if err != nil {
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
	h.Take = time.Since(began)

	began = time.Now()
	err = l.operate(ctx, func(ctx context.Context) error {
		_, err := l.renew(ctx, []*claim{lease.claim})
		return err
	})
	h.Renew = time.Since(began)
	if err != nil {
		err = storeError("renew", lease.Key(), err)
	}

	began = time.Now()
	if err := errors.Join(err, lease.Unlock()); err != nil {
		return h, err
	}
	h.Release = time.Since(began)

	err = l.operate(ctx, func(ctx context.Context) (err error) {
		ctx, cancel := context.WithTimeout(ctx, 2*l.timeout)
		defer cancel()
		h.Weaknesses, err = l.session.Weaknesses(ctx)
		return err
	})
	if err != nil {
		return h, fmt.Errorf("joblock: read the store's settings: %w", err)
	}
	return h, nil
}

// operate runs an operator's call, which Close interrupts.
func (l *Locker) operate(ctx context.Context, call func(context.Context) error) error {
	if l.isClosing() {
		return ErrClosed
	}
	return l.use(func() error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(l.life, cancel)()
		err := call(ctx)
		if err != nil && l.isClosing() {
			return ErrClosed
		}
		return err
	})
}
