package zklock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/joblock/joblock/locker"
)

// syncedZKSession returns a zkSession whose reads see all that was written before.
func (s *session) syncedZKSession(ctx context.Context) (*zkSession, error) {
	z, err := s.currentZKSession()
	if err != nil {
		return nil, err
	}
	return z, s.sync(ctx, z)
}

func (s *session) List(ctx context.Context, prefix string) ([]locker.Entry, error) {
	z, err := s.syncedZKSession(ctx)
	if err != nil {
		return nil, err
	}
	_, locks, err := z.get(ctx, s.layout.locks)
	if err != nil {
		return nil, except(err, zk.ErrNoNode)
	}
	names, err := z.children(ctx, s.layout.locks)
	if err != nil {
		return nil, err
	}
	prefix = escape(prefix)
	names = slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, prefix) })

	var mu sync.Mutex
	var entries []locker.Entry
	err = forEach(names, func(name string) error {
		found, err := s.listKey(ctx, z, name, fenceBase(locks))
		mu.Lock()
		defer mu.Unlock()
		entries = append(entries, found...)
		return err
	})
	return entries, err
}

func (s *session) listKey(ctx context.Context, z *zkSession, name string, base int64) ([]locker.Entry, error) {
	key, err := url.PathUnescape(name)
	if err != nil {
		return nil, fmt.Errorf("the node %q is not a key's: %w", name, err)
	}
	name = s.layout.locks + "/" + name
	children, err := z.children(ctx, name)
	if err != nil {
		return nil, err
	}
	line := newLine(children)
	entries := make([]locker.Entry, 0, len(line.places))
	for _, p := range line.places {
		e := locker.Entry{Key: key, Limit: p.limit, Held: p.held}
		e.Session, _, _ = strings.Cut(p.name, ".")
		if e.Held {
			data, stat, err := z.get(ctx, name+"/"+p.name)
			if errors.Is(err, zk.ErrNoNode) {
				continue
			} else if err != nil {
				return nil, err
			}
			r := decode(data)
			e.Holder, e.Label, e.Revoked = r.holder, r.label, r.revoked
			e.Fence, e.Since = base+stat.Czxid, time.UnixMilli(cmp.Or(r.since, stat.Ctime))
		}
		entries = append(entries, e)
	}
	return entries, nil
}

func (s *session) Revoke(ctx context.Context, key string) error {
	z, err := s.syncedZKSession(ctx)
	if err != nil {
		return err
	}
	name := s.layout.key(key)
	children, err := z.children(ctx, name)
	if err != nil {
		return err
	}
	holders := slices.DeleteFunc(newLine(children).places, func(p place) bool { return !p.held })
	return forEach(holders, func(p place) error {
		_, err := z.edit(ctx, name+"/"+p.name, func(r *record) { r.revoked = true })
		return err
	})
}

func (s *session) Weaknesses(context.Context) ([]string, error) {
	z, err := s.currentZKSession()
	if err != nil {
		return nil, err
	}
	switch granted := z.term().TTL; {
	case granted < s.cfg.TTL.Truncate(time.Millisecond):
		return []string{fmt.Sprintf("maxSessionTimeout cuts the lease time from %v to %v: jobs survive only shorter outages", s.cfg.TTL, granted)}, nil
	case granted > s.cfg.TTL:
		return []string{fmt.Sprintf("minSessionTimeout raises the lease time from %v to %v: a dead holder keeps its key that long", s.cfg.TTL, granted)}, nil
	}
	return nil, nil
}
