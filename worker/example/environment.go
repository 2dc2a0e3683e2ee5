package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/joblock/joblock/internal/storeurl"
	"github.com/joblock/joblock/locker"
)

// An environment is what the demos share.
type environment struct {
	url, where string
	store      locker.Store
	redis      *redis.Client      // the embedded one
	queues     asynq.RedisConnOpt // the same
	prefix     string             // of this run's keys
	closers    []func() error
}

// openEnvironment leaves nothing to close after an error.
func openEnvironment(ctx context.Context, url string) (*environment, error) {
	s := &environment{url: url}
	if err := s.open(ctx); err != nil {
		return nil, errors.Join(err, s.close())
	}
	return s, nil
}

func (s *environment) open(ctx context.Context) error {
	addr, err := s.embedRedis()
	if err != nil {
		return err
	}
	if s.url == "" {
		s.url, s.where = "redis://"+addr+"?disposable=true", "an embedded Redis; -store URL puts them on a real store"
	}
	location, err := storeurl.Parse(s.url)
	if err != nil {
		return err
	}
	if s.where == "" {
		s.where = location.String()
	}
	store, closeClient, err := location.Open()
	if err != nil {
		return err
	}
	s.store, s.closers = store, append(s.closers, closeClient)
	return s.claimPrefix(ctx)
}

func (s *environment) embedRedis() (addr string, err error) {
	embedded, err := miniredis.Run()
	if err != nil {
		return "", err
	}
	s.redis = redis.NewClient(&redis.Options{Addr: embedded.Addr()})
	s.queues = asynq.RedisClientOpt{Addr: embedded.Addr()}
	done := make(chan struct{})
	var ageing sync.WaitGroup
	ageing.Go(func() { // miniredis's keys do not expire by themselves
		const step = 100 * time.Millisecond
		for ticks := time.Tick(step); ; {
			select {
			case <-ticks:
				embedded.FastForward(step)
			case <-done:
				return
			}
		}
	})
	s.closers = append(s.closers, func() error {
		close(done)
		ageing.Wait()
		defer embedded.Close()
		return s.redis.Close()
	})
	return embedded.Addr(), nil
}

// claimPrefix takes the first prefix that no other run holds. A random one
// would do as well, but each run would then leave its schedule's mark behind.
func (s *environment) claimPrefix(ctx context.Context) error {
	locks, err := s.openLocker(ctx)
	if err != nil {
		return err
	}
	for n := 1; ; n++ {
		s.prefix = fmt.Sprintf("joblock-example:%d:", n)
		lease, err := locks.TryLock(ctx, s.prefix)
		if err == nil {
			s.closers = append(s.closers, lease.Unlock)
		}
		if !errors.Is(err, locker.ErrBusy) {
			return err
		}
	}
}

// openLocker returns a Locker that is closed with the environment.
func (s *environment) openLocker(ctx context.Context) (*locker.Locker, error) {
	locks, err := locker.Open(ctx, s.store)
	if err == nil {
		s.closers = append(s.closers, locks.Close)
	}
	return locks, err
}

func (s *environment) close() (err error) {
	for _, closer := range slices.Backward(s.closers) {
		err = errors.Join(err, closer())
	}
	return err
}
