package zklock

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/joblock/joblock/internal/batch"
	"github.com/joblock/joblock/locker"
)

type recordCall = batch.Call[locker.Record, locker.Record]

// job returns the path of a job's record. They are spread over 256 nodes, so that
// the sweep need not list them all.
func (l layout) job(key string) string {
	return fmt.Sprintf("%s/%02x/%s", l.jobs, byte(crc32.ChecksumIEEE([]byte(key))), escape(key))
}

func (s *session) SwapRecord(ctx context.Context, r locker.Record) (locker.Record, error) {
	return s.records.Do(ctx, r)
}

func (s *session) sendRecords(ctx context.Context, calls []*recordCall) error {
	z, err := s.syncedZKSession(ctx) // the last writer may have used another server
	if err != nil {
		return err
	}
	return forEach(calls, func(c *recordCall) (err error) {
		c.Res, err = s.swapRecord(ctx, z, c.Req)
		c.Finish(err)
		return nil
	})
}

func (s *session) swapRecord(ctx context.Context, z *zkSession, r locker.Record) (locker.Record, error) {
	name := s.layout.job(r.Key)
	for {
		stored, stat, err := z.getJob(ctx, name)
		exists := err == nil
		err = except(err, zk.ErrNoNode)
		if err != nil || r.Version == 0 || exists && stored.Version+1 != r.Version {
			return stored, err
		}
		data := fmt.Appendf(nil, "%d %d %s", r.Version, r.KeepUntil.UnixMilli(), r.Data)
		if exists {
			_, err = z.set(ctx, name, data, stat.Version)
		} else {
			err = s.layout.create(ctx, z, name, data)
		}
		if !errors.Is(err, zk.ErrBadVersion) && !errors.Is(err, zk.ErrNodeExists) && !errors.Is(err, zk.ErrNoNode) {
			return r, err
		}
	}
}

// getJob gives the version 0 for data that is no record.
func (z *zkSession) getJob(ctx context.Context, name string) (locker.Record, *zk.Stat, error) {
	text, stat, err := z.get(ctx, name)
	key, _ := url.PathUnescape(path.Base(name))
	versionText, rest, _ := strings.Cut(string(text), " ")
	keepText, data, _ := strings.Cut(rest, " ")
	version, _ := strconv.ParseInt(versionText, 10, 64)
	keepUntil, _ := strconv.ParseInt(keepText, 10, 64)
	return locker.Record{Key: key, Version: version, Data: []byte(data), KeepUntil: time.UnixMilli(keepUntil)}, stat, err
}

func (s *session) Records(ctx context.Context, prefix string) ([]locker.Record, error) {
	z, err := s.syncedZKSession(ctx)
	if err != nil {
		return nil, err
	}
	groups, err := z.children(ctx, s.layout.jobs)
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	var records []locker.Record
	prefix = escape(prefix)
	err = forEach(groups, func(group string) error {
		names, err := z.children(ctx, s.layout.jobs+"/"+group)
		for _, name := range names {
			if err != nil || !strings.HasPrefix(name, prefix) {
				continue
			}
			r, _, getErr := z.getJob(ctx, s.layout.jobs+"/"+group+"/"+name)
			err = except(getErr, zk.ErrNoNode)
			if r.Version > 0 {
				mu.Lock()
				records = append(records, r)
				mu.Unlock()
			}
		}
		return err
	})
	return records, err
}

// sweepRecords deletes those that have run out: of a random page, and more for as long as it finds many.
func (s *session) sweepRecords(ctx context.Context, z *zkSession) {
	groups, _ := z.children(ctx, s.layout.jobs) // the heartbeat reports a server's trouble
	rand.Shuffle(len(groups), func(i, j int) { groups[i], groups[j] = groups[j], groups[i] })
	var seen, deleted atomic.Int64
	for _, group := range groups {
		names, _ := z.children(ctx, s.layout.jobs+"/"+group)
		rand.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
		for page := range slices.Chunk(names, sweepPage) {
			if seen.Load() >= sweepPage && deleted.Load()*10 < seen.Load() {
				return
			}
			_ = forEach(page, func(name string) error {
				seen.Add(1)
				if s.sweepRecord(ctx, z, s.layout.jobs+"/"+group+"/"+name) {
					deleted.Add(1)
				}
				return nil
			})
		}
	}
}

func (s *session) sweepRecord(ctx context.Context, z *zkSession, name string) (deleted bool) {
	remove := func(name string, version int32) bool {
		return z.do(ctx, name, func() error { return z.conn.Delete(name, version) }) == nil
	}
	now := s.serverTime(time.Now())
	r, stat, err := z.getJob(ctx, name)
	if err != nil || r.Version == 0 || r.KeepUntil.After(now) || !remove(name, stat.Version) {
		return false
	}
	markName := s.layout.marks + "/" + path.Base(name)
	data, stat, _ := z.get(ctx, markName)
	if micros, err := strconv.ParseInt(string(data), 10, 64); err == nil && now.Sub(time.UnixMicro(micros)) > locker.RecordLife {
		remove(markName, stat.Version)
	}
	return true
}
