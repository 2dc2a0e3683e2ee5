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

// sweep deletes the empty keys' nodes that dead processes left: a random page of
// them, and more for as long as much of each page is empty.
func (s *session) sweep(ctx context.Context) (pause time.Duration) {
	z, err := s.currentZKSession()
	if err != nil {
		return sweepEvery
	}
	names, _ := z.children(ctx, s.layout.locks) // the heartbeat reports a server's trouble
	names = slices.DeleteFunc(names, func(name string) bool { return !isEscaped(name) })
	rand.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
	for page := range slices.Chunk(names, sweepPage) {
		if s.sweepPage(ctx, z, page)*10 < len(page) {
			break
		}
	}
	s.sweepRecords(ctx, z)
	return sweepEvery
}

func (s *session) sweepPage(ctx context.Context, z *zkSession, names []string) (deleted int) {
	var count atomic.Int64
	_ = forEach(names, func(name string) error {
		name = s.layout.locks + "/" + name
		_, stat, err := z.get(ctx, name)
		if err != nil || stat.NumChildren > 0 || stat.DataLength > 0 || stat.EphemeralOwner != 0 { // a key's node is persistent and has no data
			return err
		}
		count.Add(1)
		return z.removeIfEmpty(ctx, name)
	})
	return int(count.Load())
}
