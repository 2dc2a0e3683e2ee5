package zklock

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/joblock/joblock/locker"
)

// syncedLink returns a link whose reads see all that was written before.
func (s *session) syncedLink(ctx context.Context) (*link, error) {
	l, err := s.currentLink()
	if err != nil {
		return nil, err
	}
	return l, s.catchUp(ctx, l)
}

func (s *session) List(ctx context.Context, prefix string) ([]locker.Entry, error) {
	l, err := s.syncedLink(ctx)
	if err != nil {
		return nil, err
	}
	_, locks, err := l.get(ctx, s.layout.locks)
	if err != nil {
		return nil, except(err, zk.ErrNoNode)
	}
	names, err := l.children(ctx, s.layout.locks)
	if err != nil {
		return nil, err
	}
	prefix = escape(prefix)
	names = slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, prefix) })

	var mu sync.Mutex
	var entries []locker.Entry
	err = forEach(names, func(name string) error {
		found, err := s.listKey(ctx, l, name, fenceBase(locks))
		mu.Lock()
		defer mu.Unlock()
		entries = append(entries, found...)
		return err
	})
	return entries, err
}

func (s *session) listKey(ctx context.Context, l *link, name string, base int64) ([]locker.Entry, error) {
	key, err := url.PathUnescape(name)
	if err != nil {
		return nil, fmt.Errorf("the node %q is not a key's: %w", name, err)
	}
	name = s.layout.locks + "/" + name
	children, err := l.children(ctx, name)
	if err != nil {
		return nil, err
	}
	line := newLine(children)
	entries := make([]locker.Entry, 0, len(line.places))
	for i, p := range line.places {
		e := locker.Entry{Key: key, Limit: p.limit, Held: i < line.holders}
		e.Session, _, _ = strings.Cut(p.name, ".")
		if e.Held {
			data, stat, err := l.get(ctx, name+"/"+p.name)
			if err != nil {
				if err = except(err, zk.ErrNoNode); err != nil {
					return nil, err
				}
				continue
			}
			r := decode(data)
			e.Holder, e.Revoked, e.Fence, e.Since = r.holder, r.revoked, base+stat.Czxid, time.UnixMilli(cmp.Or(r.since, stat.Ctime))
		}
		entries = append(entries, e)
	}
	return entries, nil
}

func (s *session) Revoke(ctx context.Context, key string) error {
	l, err := s.syncedLink(ctx)
	if err != nil {
		return err
	}
	name := s.layout.key(key)
	children, err := l.children(ctx, name)
	if err != nil {
		return err
	}
	line := newLine(children)
	return forEach(line.places[:line.holders], func(p place) error {
		_, err := l.edit(ctx, name+"/"+p.name, func(r *record) { r.revoked = true })
		return err
	})
}

func (s *session) Weaknesses(context.Context) ([]string, error) {
	l, err := s.currentLink()
	if err != nil {
		return nil, err
	}
	switch granted := l.term().TTL; {
	case granted < s.cfg.TTL.Truncate(time.Millisecond):
		return []string{fmt.Sprintf("maxSessionTimeout cuts the lease time from %v to %v: jobs survive only shorter outages", s.cfg.TTL, granted)}, nil
	case granted > s.cfg.TTL:
		return []string{fmt.Sprintf("minSessionTimeout raises the lease time from %v to %v: a dead holder keeps its key that long", s.cfg.TTL, granted)}, nil
	}
	return nil, nil
}
