package chaos

import (
	"encoding/binary"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// An instant is a reading of CLOCK_MONOTONIC, which all processes share. Go's
// own monotonic readings count from the start of each process.
type instant int64

func now() instant {
	var ts unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &ts); err != nil {
		panic(err)
	}
	return instant(ts.Nano())
}

func (i instant) since(earlier instant) time.Duration { return time.Duration(i - earlier) }

func (i instant) String() string { return fmt.Sprintf("%.6f", time.Duration(i).Seconds()) }

// A key is one of the keys that workers lock.
type key uint8

const (
	hotKey    key = iota // brief leases, in bursts
	ledgerKey            // its holders write through Guard
	poolKey              // taken with Limit
	mixedKey             // taken alone, with Limit and Shared
	fromKey              // taken with toKey, by DoAll
	toKey
	tickKey  // taken with Once
	freshKey // stands for keys that are each asked for only once
	keyCount
)

func (k key) String() string {
	return [...]string{"hot", "ledger", "pool", "mixed", "from", "to", "tick", "fresh"}[k]
}

func (k key) limit() int {
	if k == poolKey {
		return 2
	}
	return 1
}

type eventKind uint8

const (
	// leased is a lease, known to be live from From to To. To is 0 if it had
	// ended by the time its holder first looked.
	leased eventKind = iota
	// wrote is a transaction on the ledger under Fence.
	wrote
	// ranTick is a job that ran the tick Value to its end. From is an instant
	// at which its lease was live, or 0. It has succeeded if the tick was marked
	// before the lease ended.
	ranTick
	// passedTick is a call of Once for the tick Value that returned nil at To.
	passedTick
	// foundBusy is an ErrBusy, or a skip.
	foundBusy
	// gaveUp is a call that should have waited, and returned an error.
	gaveUp
	// reached says that the worker has come to the stage Value.
	reached
)

type outcome uint8

const (
	pending outcome = iota // for good, if the worker was killed
	succeeded
	failed  // a lease was lost, a write rolled back, or a tick perhaps not marked
	refused // Guard returned ErrLost
	unknown // a commit returned an error
)

// An event is one record of a journal. A pending one is replaced by the next
// with its ID.
type event struct {
	ID       int64
	From, To instant
	Fence    int64
	Value    int64
	Limit    int32 // of a lease
	Kind     eventKind
	Outcome  outcome
	Key      key
	Worker   uint8
	Stale    bool // a write was begun under a lease that had ended
}

func (e event) String() string {
	return fmt.Sprintf("{worker %d, key %v, fence %d, %v to %v}", e.Worker, e.Key, e.Fence, e.From, e.To)
}

var eventSize = binary.Size(event{})

// A journal is the record of one life of a worker. Each event is one write to
// the file, so SIGKILL can tear only the last.
type journal struct {
	file   *os.File
	worker uint8
	lastID atomic.Int64
}

func (j *journal) record(e *event) {
	if e.ID == 0 {
		e.ID, e.Worker = j.lastID.Add(1), j.worker
	}
	if err := binary.Write(j.file, binary.LittleEndian, e); err != nil {
		panic(err)
	}
}
