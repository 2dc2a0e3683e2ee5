package zklock

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/joblock/joblock/internal/batch"
	"github.com/joblock/joblock/locker"
)

type markOp struct {
	key     string
	raiseTo time.Time
}

func (s *session) Mark(ctx context.Context, key string, raiseTo time.Time) (mark, now time.Time, err error) {
	mark, err = s.marks.Do(ctx, markOp{key, raiseTo})
	return mark, s.serverTime(time.Now()), err
}

func (s *session) sendMarks(ctx context.Context, calls []*batch.Call[markOp, time.Time]) error {
	z, err := s.syncedZKSession(ctx) // the last holder may have used another server
	if err != nil {
		return err
	}
	return forEach(calls, func(c *batch.Call[markOp, time.Time]) (err error) {
		c.Res, err = s.mark(ctx, z, s.layout.marks+"/"+escape(c.Req.key), c.Req.raiseTo)
		c.Finish(err)
		return nil
	})
}

func (s *session) mark(ctx context.Context, z *zkSession, name string, raiseTo time.Time) (time.Time, error) {
	raised := strconv.AppendInt(nil, raiseTo.UnixMicro(), 10)
	for {
		var mark time.Time
		data, stat, err := z.get(ctx, name)
		exists := err == nil
		if exists {
			micros, err := strconv.ParseInt(string(data), 10, 64)
			if err != nil {
				return mark, fmt.Errorf("%w: the node %q holds no tick", locker.ErrRefused, name)
			}
			mark = time.UnixMicro(micros)
		}
		err = except(err, zk.ErrNoNode)
		if err != nil || !raiseTo.After(mark) {
			return mark, err
		}
		if exists {
			_, err = z.set(ctx, name, raised, stat.Version)
		} else if err = s.layout.ensure(ctx, z); err == nil { // the root may have been deleted
			err = s.layout.create(ctx, z, name, raised)
		}
		if !errors.Is(err, zk.ErrBadVersion) && !errors.Is(err, zk.ErrNodeExists) && !errors.Is(err, zk.ErrNoNode) {
			return raiseTo, err
		}
	}
}
