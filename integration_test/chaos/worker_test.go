package chaos

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/integration_test/setups"
	"github.com/joblock/joblock/locker"
)

const (
	// configVariable makes the test binary a worker.
	configVariable = "JOBLOCK_CHAOS_CONFIG"
	// nextStage is the signal that moves a worker on.
	nextStage = syscall.SIGUSR1
)

// A workerConfig is all that a worker is told.
type workerConfig struct {
	Worker  int
	Journal string
	FirstID int64
	Seed    uint64

	Store, Ledger setups.Spec
	TTL           time.Duration
	Pace          time.Duration // about how long each of its jobs rests between leases
	TickZero      time.Time
	Defect        string // the name of one, or empty
}

// A stage is a part of a worker's life. It stays alive in each, or the kernel
// would clear up what it leaks.
type stage int64

const (
	resting stage = iota + 1 // its jobs have returned, and its Locker is open
	closed                   // its Locker and clients are closed, and their goroutines gone
)

func TestMain(m *testing.M) {
	if text := os.Getenv(taskConfigVariable); text != "" {
		runTaskWorker(text)
		return
	}
	text := os.Getenv(configVariable)
	if text == "" {
		// This process is the network of every worker and server. With a thread a
		// core, a busy machine would starve it, and so cut them all off at once.
		runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0), 2*len(allSetups)))
		os.Exit(m.Run())
	}
	var o workerConfig
	if err := json.Unmarshal([]byte(text), &o); err != nil {
		log.Fatal(err)
	}
	if err := o.runWorker(); err != nil {
		log.Fatal(err)
	}
}

func (o workerConfig) runWorker() error {
	next := make(chan os.Signal, 1)
	signal.Notify(next, nextStage)
	atStart := goleak.IgnoreCurrent()

	file, err := os.OpenFile(o.Journal, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	j := &journal{file: file, worker: uint8(o.Worker)}
	j.lastID.Store(o.FirstID)
	reach := func(s stage) { j.record(&event{Kind: reached, Outcome: succeeded, Value: int64(s)}) }

	var clients servers.Scope
	defect := defects[o.Defect]
	locks := o.open(defect.wrap(o.Store.Store(&clients)))
	w := &workload{workerConfig: o, journal: j, locks: locks, ledger: ledger{o.Ledger.Gorm(&clients)}, unguarded: defect.unguarded}
	stop := w.start()
	<-next
	stop()
	reach(resting)

	<-next
	if err := locks.Close(); err != nil {
		return err
	}
	clients.Close()
	for err := goleak.Find(atStart); err != nil; err = goleak.Find(atStart) {
		log.Print(err)
	}
	reach(closed)
	<-next // never comes: the trial kills it
	return nil
}

// open keeps trying, as a supervisor would: a worker may be started in an outage.
func (o workerConfig) open(store locker.Store) *locker.Locker {
	for {
		locks, err := locker.Open(context.Background(), store, locker.WithTTL(o.TTL), locker.WithHolder(fmt.Sprint("worker ", o.Worker)))
		if err == nil {
			return locks
		}
		log.Print(err)
		time.Sleep(o.Pace)
	}
}
