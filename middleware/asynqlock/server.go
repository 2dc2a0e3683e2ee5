package asynqlock

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/joblock/joblock/middleware/asynqlock/internal/broker"
)

const (
	// defaultTaskCheckInterval replaces asynq's second, for which a key would
	// stand idle each time that one server left it to another.
	defaultTaskCheckInterval = 100 * time.Millisecond

	asynqShutdownTimeout = 8 * time.Second // its default
)

// A Server is an [asynq.Server] that a busy key cannot stall. A task that cannot
// have its key in this package's middleware steps aside: it leaves its slot for
// the key's backlog in Redis, where asynq shows it as scheduled, and comes back
// in its turn with a fresh timeout. That spends no retry, and neither the
// Config's callbacks, the log nor the queue's statistics hear of it.
type Server struct {
	inner           *asynq.Server
	ownClient       redis.UniversalClient // nil if the client is the caller's
	queues          []*broker.Queue
	shutdownTimeout time.Duration
	slots           int
	log             leveledLog

	dispatcher   dispatcher
	attempts     attempts
	waiters      waiters
	sweeper      sweeper
	waitsInSlots atomic.Bool // asynq is not as this package expects

	serving       context.Context // ends when the Server stops taking tasks
	stopServing   context.CancelFunc
	finishing     context.Context // ends when its time to shut down is up
	stopFinishing context.CancelFunc
	sweeping      sync.WaitGroup

	mu       sync.Mutex
	started  bool
	shutDown sync.Once
	done     chan struct{}
}

// NewServer is [asynq.NewServer], and panics on the same mistakes. Every field
// of cfg keeps its effect, but TaskCheckInterval is 100 ms unless set.
func NewServer(r asynq.RedisConnOpt, cfg asynq.Config) *Server {
	client := makeRedisClient("NewServer", r)
	s := NewServerFromRedisClient(client, cfg)
	s.ownClient = client
	return s
}

// NewServerFromRedisClient is [NewServer] on a client that the caller closes.
func NewServerFromRedisClient(c redis.UniversalClient, cfg asynq.Config) *Server {
	s := &Server{
		shutdownTimeout: cmp.Or(cfg.ShutdownTimeout, asynqShutdownTimeout),
		log:             newLeveledLog(cfg.Logger, cfg.LogLevel),
		slots:           cmp.Or(max(cfg.Concurrency, 0), runtime.NumCPU()),
		attempts:        attempts{latest: map[taskID]*attempt{}},
		done:            make(chan struct{}),
	}
	s.serving, s.stopServing = context.WithCancel(context.Background())
	s.finishing, s.stopFinishing = context.WithCancel(context.Background())
	s.dispatcher = dispatcher{
		server:        s,
		checkInterval: cmp.Or(max(cfg.TaskCheckInterval, 0), defaultTaskCheckInterval),
		woken:         make(chan struct{}, 1),
		consumers:     map[*broker.Queue]*broker.Consumer{},
	}
	s.waiters = waiters{wake: s.dispatcher.wake, hasFreeSlot: s.hasFreeSlot, byBacklog: map[string]*waiter{}}
	s.sweeper = sweeper{server: s}
	for _, name := range servedQueues(cfg) {
		queue := broker.NewQueue(c, name)
		s.queues = append(s.queues, queue)
		s.dispatcher.consumers[queue] = broker.NewConsumer(queue)
	}

	s.inner = asynq.NewServerFromRedisClient(broker.Intercept(c, s.queues, &s.dispatcher), s.innerConfig(cfg))
	var err error
	if s.attempts.slotsInUse, err = broker.SlotsInUse(s.inner); err != nil {
		s.inner = asynq.NewServerFromRedisClient(c, cfg)
		s.stopSteppingAside(err.Error())
	}
	return s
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

// hasFreeSlot allows for the slot that asynq takes before it asks for a task.
func (s *Server) hasFreeSlot() bool {
	return s.dispatcher.isDequeuing.Load() || s.attempts.slotsInUse() < s.slots
}

func (s *Server) stopSteppingAside(why string) {
	if !s.waitsInSlots.Swap(true) {
		s.log.printf(asynq.ErrorLevel, "joblock: tasks will wait for their keys in their slots, because %s", why)
		s.waiters.stop()
	}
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
	case s.finishing.Err() != nil:
		return asynq.ErrServerClosed
	case s.started: // asynq would refuse too, but only after swapping the handler
		return errors.New("joblock: the server has already been started")
	}
	if err := s.inner.Start(s.innerHandler(handler)); err != nil {
		return err
	}
	s.started = true
	for _, queue := range s.queues {
		s.sweeping.Go(func() { s.sweeper.keepSweeping(s.serving, queue) })
		s.sweeping.Go(func() { s.sweeper.keepRescuing(s.serving, queue) })
	}
	return nil
}

// Stop is [asynq.Server.Stop]. Other servers take over the backlogs for whose
// keys this one waited.
func (s *Server) Stop() {
	if s.isStarted() {
		s.stopServing()
		s.inner.Stop()
		s.waiters.stop()
	}
}

// Shutdown is [asynq.Server.Shutdown]. It does not wait for tasks that wait for
// a key: they stay in their backlogs, for other servers or the next.
func (s *Server) Shutdown() {
	if !s.isStarted() {
		return
	}
	s.shutDown.Do(func() {
		timeUp := time.AfterFunc(s.shutdownTimeout, s.stopFinishing)
		s.Stop()
		s.inner.Shutdown()
		timeUp.Stop()
		s.stopFinishing()
		s.sweeping.Wait()
		s.closeRedis()
		close(s.done)
	})
}

func (s *Server) closeRedis() {
	ctx, cancel := context.WithTimeout(context.Background(), releaseTimeout)
	defer cancel()
	var err error
	for _, consumer := range s.dispatcher.consumers {
		err = errors.Join(err, consumer.Close(ctx))
	}
	if s.ownClient != nil {
		err = errors.Join(err, s.ownClient.Close())
	}
	if err != nil {
		s.log.printf(asynq.WarnLevel, "joblock: could not leave Redis in good order: %v", err)
	}
}

// Ping is [asynq.Server.Ping].
func (s *Server) Ping() error { return s.inner.Ping() }

func (s *Server) isStarted() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.started
}
