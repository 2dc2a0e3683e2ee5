package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/pflag"

	"github.com/joblock/joblock/internal/storeurl"
	"github.com/joblock/joblock/locker"
)

// answerTimeout bounds each call that would wait for a silent store for ever.
const answerTimeout = 30 * time.Second

// A store is the one that the user named.
type store struct {
	url  string
	flag *pflag.Flag
}

// A connection is an open store.
type connection struct {
	*locker.Locker
	location    *storeurl.Location
	closeClient func() error
}

func (s *store) locate() (*storeurl.Location, error) {
	// An empty --store is an unset shell variable, not a wish for another store.
	url := s.url
	if !s.flag.Changed {
		if url = os.Getenv("JOBLOCK_STORE"); url == "" {
			return nil, errors.New("no store: set JOBLOCK_STORE, or pass --store URL")
		}
	}
	return storeurl.Parse(url)
}

func (s *store) connect(ctx context.Context, opts ...locker.Option) (*connection, error) {
	location, err := s.locate()
	if err != nil {
		return nil, err
	}
	backEnd, closeClient, err := location.Open()
	if err != nil {
		return nil, err
	}
	locks, err := locker.Open(ctx, backEnd, append([]locker.Option{locker.WithLogger(newLogger())}, opts...)...)
	if err != nil {
		_ = closeClient()
		return nil, lockFailure(fmt.Errorf("%s: %w", location, err))
	}
	return &connection{Locker: locks, location: location, closeClient: closeClient}, nil
}

// close has nothing to report: the work is done, and what is left in the store
// runs out.
func (c *connection) close() {
	_ = c.Close()
	_ = c.closeClient()
}

func (c *connection) list(ctx context.Context, prefix string) ([]locker.Info, error) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	return c.List(ctx, prefix)
}

func (c *connection) jobs(ctx context.Context, prefix string) ([]locker.JobInfo, error) {
	ctx, cancel := context.WithTimeout(ctx, 4*answerTimeout) // ZooKeeper reads each job by itself
	defer cancel()
	return c.Jobs(ctx, prefix)
}

func (c *connection) holders(ctx context.Context, key string) ([]locker.Info, error) {
	leases, err := c.list(ctx, key)
	return slices.DeleteFunc(leases, func(l locker.Info) bool { return l.Key != key }), err
}
