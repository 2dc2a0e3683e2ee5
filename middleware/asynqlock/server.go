package asynqlock

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
)

// defaultTaskCheckInterval replaces asynq's second, for which a key would stand
// idle each time that its tasks came back to an empty queue.
const defaultTaskCheckInterval = 100 * time.Millisecond

// A Server is an [asynq.Server] that a busy key cannot stall. Tasks that wait in
// this package's middleware may take half of its slots. The rest step aside,
// and come back under the same ID as the key has room for them. So does a task
// that has waited for a tenth of its timeout, and every waiter when the server
// stops. That spends no retry, and the Config's ErrorHandler, IsFailure and
// RetryDelayFunc do not hear of it.
//
// A task that has stepped aside stays in Redis, among its queue's retries. If it
// has no retry left, asynq puts it in the archive, logs that, and counts it in
// the queue's failure statistics; any Server on the queue brings it back.
type Server struct {
	inner     *asynq.Server
	inspector *asynq.Inspector
	ownClient redis.UniversalClient // nil if the client is the caller's
	queues    []string
	room      *room
	logger    asynq.Logger
	logLevel  asynq.LogLevel

	mu        sync.Mutex
	stopLoops context.CancelFunc // nil until started
	loops     sync.WaitGroup
	unlocks   sync.WaitGroup // added to under mu, until closed
	closed    bool
	shutDown  sync.Once
	done      chan struct{}
}

// NewServer is [asynq.NewServer], and panics on the same mistakes. Every field
// of cfg keeps its effect, but TaskCheckInterval is 100 ms unless set.
func NewServer(r asynq.RedisConnOpt, cfg asynq.Config) *Server {
	client, ok := r.MakeRedisClient().(redis.UniversalClient)
	if !ok {
		panic(fmt.Sprintf("joblock: NewServer: unsupported RedisConnOpt type %T", r))
	}
	s := NewServerFromRedisClient(client, cfg)
	s.ownClient = client
	return s
}

// NewServerFromRedisClient is [NewServer] on a client that the caller closes.
func NewServerFromRedisClient(c redis.UniversalClient, cfg asynq.Config) *Server {
	if cfg.Concurrency < 1 {
		cfg.Concurrency = runtime.NumCPU()
	}
	if cfg.TaskCheckInterval <= 0 {
		cfg.TaskCheckInterval = defaultTaskCheckInterval
	}
	return &Server{
		inner:     asynq.NewServerFromRedisClient(c, excusingAbsences(cfg)),
		inspector: asynq.NewInspectorFromRedisClient(c),
		queues:    servedQueues(cfg),
		room:      newRoom(cfg.Concurrency, cfg.TaskCheckInterval),
		logger:    cfg.Logger,
		logLevel:  cfg.LogLevel,
		done:      make(chan struct{}),
	}
}

// excusingAbsences returns cfg with callbacks that keep step-asides to themselves.
func excusingAbsences(cfg asynq.Config) asynq.Config {
	onError, isFailure, retryDelay := cfg.ErrorHandler, cfg.IsFailure, cfg.RetryDelayFunc
	if retryDelay == nil {
		retryDelay = asynq.DefaultRetryDelayFunc
	}
	cfg.ErrorHandler = asynq.ErrorHandlerFunc(func(ctx context.Context, task *asynq.Task, err error) {
		if _, aside := errors.AsType[*absence](err); !aside && onError != nil {
			onError.HandleError(ctx, task, err)
		}
	})
	cfg.IsFailure = func(err error) bool {
		_, aside := errors.AsType[*absence](err)
		return !aside && (isFailure == nil || isFailure(err))
	}
	cfg.RetryDelayFunc = func(n int, err error, task *asynq.Task) time.Duration {
		if a, aside := errors.AsType[*absence](err); aside {
			return time.Until(a.backBy)
		}
		return retryDelay(n, err, task)
	}
	return cfg
}

// servedQueues returns the queues that asynq takes tasks from under cfg.
func servedQueues(cfg asynq.Config) []string {
	var queues []string
	for name, priority := range cfg.Queues {
		if priority > 0 && strings.TrimSpace(name) != "" {
			queues = append(queues, name)
		}
	}
	if len(queues) == 0 {
		return []string{"default"}
	}
	return queues
}

// Run starts the server and blocks until it has been shut down, by SIGTERM,
// SIGINT or [Server.Shutdown]. Where there is SIGTSTP, that calls [Server.Stop].
func (s *Server) Run(handler asynq.Handler) error {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, append([]os.Signal{syscall.SIGTERM, os.Interrupt}, stopSignals...)...)
	defer signal.Stop(signals)
	if err := s.Start(handler); err != nil {
		return err
	}
	for {
		select {
		case <-s.done:
			return nil
		case sig := <-signals:
			if slices.Contains(stopSignals, sig) {
				s.Stop()
			} else {
				s.Shutdown()
			}
		}
	}
}

// Start is [asynq.Server.Start].
func (s *Server) Start(handler asynq.Handler) error {
	if handler == nil {
		return errors.New("joblock: the server cannot run with a nil handler")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.closed:
		return asynq.ErrServerClosed
	case s.stopLoops != nil: // asynq would refuse too, but only after swapping the handler
		return errors.New("joblock: the server has already been started")
	}
	err := s.inner.Start(asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
		return s.host(ctx, task, handler)
	}))
	if err != nil {
		return err
	}
	var ctx context.Context
	ctx, s.stopLoops = context.WithCancel(context.Background())
	s.loops.Go(func() { s.keepRecalling(ctx) })
	s.loops.Go(func() { s.keepSweeping(ctx) })
	return nil
}

// Stop is [asynq.Server.Stop]. Tasks that wait for a key go back to their
// queues, for other servers to run.
func (s *Server) Stop() {
	if s.started() {
		s.inner.Stop()
		s.room.close()
	}
}

// Shutdown is [asynq.Server.Shutdown], but does not wait for tasks that wait
// for a key. Those that it cannot put back in their queues, because Redis is
// away, come back later as after a crash.
func (s *Server) Shutdown() {
	if !s.started() {
		return
	}
	s.shutDown.Do(func() {
		s.room.close()
		s.inner.Shutdown()
		s.mu.Lock()
		s.closed = true
		s.mu.Unlock()
		s.stopLoops()
		s.loops.Wait()
		s.recall(s.room.takeAll())
		s.unlocks.Wait()
		if s.ownClient != nil {
			s.warn("close the Redis client", s.ownClient.Close())
		}
		close(s.done)
	})
}

// Ping is [asynq.Server.Ping].
func (s *Server) Ping() error { return s.inner.Ping() }

func (s *Server) started() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stopLoops != nil
}

// warn logs err, unless it is nil.
func (s *Server) warn(doing string, err error) {
	switch {
	case err == nil || s.logLevel > asynq.WarnLevel:
	case s.logger != nil:
		s.logger.Warn(fmt.Sprintf("joblock: could not %s: %v", doing, err))
	default:
		slog.Warn("joblock: could not "+doing, "error", err)
	}
}
