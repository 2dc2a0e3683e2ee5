package zklock

import (
	"context"
	"errors"

	"github.com/go-zookeeper/zk"
	"golang.org/x/sync/errgroup"
)

const (
	// pipelined is how many calls one task has in flight. The server answers in
	// order, so more would delay the heartbeat.
	pipelined = 64
	// maxMulti is well under the 1 MB at which the server drops the connection.
	maxMulti = 400 << 10
	// opOverhead covers an operation's header, ACL, claim's name and record.
	opOverhead = 400
)

func (z *zkSession) get(ctx context.Context, name string) (data []byte, stat *zk.Stat, err error) {
	err = z.do(ctx, name, func() (err error) {
		data, stat, err = z.conn.Get(name)
		return err
	})
	return data, stat, err
}

func (z *zkSession) set(ctx context.Context, name string, data []byte, version int32) (stat *zk.Stat, err error) {
	err = z.do(ctx, name, func() (err error) {
		stat, err = z.conn.Set(name, data, version)
		return err
	})
	return stat, err
}

// children returns none for a missing node.
func (z *zkSession) children(ctx context.Context, name string) (children []string, err error) {
	err = z.do(ctx, name, func() (err error) {
		children, _, err = z.conn.Children(name)
		return err
	})
	return children, except(err, zk.ErrNoNode)
}

// removeIfEmpty deletes a key's node, unless someone is using it again.
func (z *zkSession) removeIfEmpty(ctx context.Context, name string) error {
	err := z.do(ctx, name, func() error { return z.conn.Delete(name, -1) })
	return except(except(err, zk.ErrNoNode), zk.ErrNotEmpty)
}

// multi applies all the operations or none. If the server turned them down,
// failed is the index of the one at fault. If it is -1 and there is an error,
// they may have been applied.
func (z *zkSession) multi(ctx context.Context, about string, ops []any) (results []zk.MultiResponse, failed int, err error) {
	err = z.do(ctx, about, func() (err error) {
		results, err = z.conn.Multi(ops...)
		return err
	})
	for i, r := range results {
		if r.Error != nil { // those after it report a failure too
			return nil, i, err
		}
	}
	return results, -1, err
}

// except returns err, unless it is the expected one.
func except(err, expected error) error {
	if errors.Is(err, expected) {
		return nil
	}
	return err
}

// forEach calls fn for all the items at once, so that their round trips
// overlap, and returns the first error.
func forEach[T any](items []T, fn func(T) error) error {
	if len(items) == 1 {
		return fn(items[0])
	}
	var g errgroup.Group
	g.SetLimit(pipelined)
	for _, item := range items {
		g.Go(func() error { return fn(item) })
	}
	return g.Wait()
}

// split cuts items into runs that each fit one multi.
func split[T any](items []T, size func(T) int) (runs [][]T) {
	start, total := 0, 0
	for i, item := range items {
		n := size(item)
		total += n
		if total > maxMulti && i > start {
			runs = append(runs, items[start:i])
			start, total = i, n
		}
	}
	if start < len(items) {
		runs = append(runs, items[start:])
	}
	return runs
}
