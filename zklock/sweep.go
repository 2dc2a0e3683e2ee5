package zklock

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"
)

const (
	sweepEvery = time.Minute
	sweepPage  = 200
)

// sweep deletes the empty keys' nodes that dead processes left, until ctx ends:
// a random page of them each time, and on while much of each page is empty. It
// starts at once, or short-lived processes would never do their share.
func (s *session) sweep(ctx context.Context) {
	for ctx.Err() == nil {
		if l, err := s.currentLink(); err == nil {
			names, _ := l.children(ctx, s.layout.locks) // the heartbeat reports a server's trouble
			rand.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
			for page := range slices.Chunk(names, sweepPage) {
				if s.sweepPage(ctx, l, page)*10 < len(page) {
					break
				}
			}
		}
		select {
		case <-time.After(sweepEvery):
		case <-ctx.Done():
		}
	}
}

func (s *session) sweepPage(ctx context.Context, l *link, names []string) (deleted int) {
	var count atomic.Int64
	_ = forEach(names, func(name string) error {
		name = s.layout.locks + "/" + name
		_, stat, err := l.get(ctx, name)
		if err != nil || stat.NumChildren > 0 {
			return err
		}
		count.Add(1)
		return l.removeIfEmpty(ctx, name)
	})
	return int(count.Load())
}
