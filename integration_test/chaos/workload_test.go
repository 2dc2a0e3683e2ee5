package chaos

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/joblock/joblock/locker"
)

const (
	// lookEvery is how often a holder notes that its lease is still live.
	lookEvery = 20 * time.Millisecond
	// A burst is this many callers at once, each taking the hot key this often.
	burstCallers, burstTurns = 4, 8
	mixedLimit               = 3
)

// A workload is the jobs of one worker.
type workload struct {
	workerConfig
	journal   *journal
	locks     *locker.Locker
	ledger    ledger
	unguarded bool
	nextTick  int64 // runTick's own
}

// start repeats each job until stop, which waits for them.
func (w *workload) start() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	for i, job := range []func(context.Context, *rand.Rand){
		w.burst, w.tryHot, w.writeLedger, w.sharePool, w.sharePool, w.mixLimits, w.mixLimits, w.transfer, w.abandonWaits, w.takeFresh, w.runTick,
	} {
		running.Go(func() {
			random := rand.New(rand.NewPCG(w.Seed, uint64(w.FirstID)+uint64(i)))
			for ctx.Err() == nil {
				job(ctx, random)
			}
		})
	}
	return func() {
		cancel()
		running.Wait()
	}
}

func (w *workload) burst(ctx context.Context, random *rand.Rand) {
	var callers sync.WaitGroup
	for range burstCallers {
		callers.Go(func() {
			for range burstTurns {
				w.do(ctx, hotKey, func(_ context.Context, lease *locker.Lease) { w.holdBriefly(hotKey, lease) })
			}
		})
	}
	callers.Wait()
	sleep(ctx, about(random, w.Pace))
}

func (w *workload) tryHot(ctx context.Context, random *rand.Rand) {
	if lease, err := w.locks.TryLock(ctx, hotKey.String()); err == nil {
		w.holdWhile(hotKey, lease, func() { time.Sleep(about(random, w.Pace/20)) })
		_ = lease.Unlock() // the lease runs out
	}
	sleep(ctx, about(random, w.Pace))
}

// writeLedger ignores its context when it writes, as the job that Guard is for does.
func (w *workload) writeLedger(ctx context.Context, random *rand.Rand) {
	w.do(ctx, ledgerKey, func(ctx context.Context, lease *locker.Lease) {
		w.holdWhile(ledgerKey, lease, func() {
			w.workThenUseNetwork(ctx, about(random, w.Pace/2))
			w.ledger.write(w.journal, lease, w.unguarded)
		})
	})
}

func (w *workload) sharePool(ctx context.Context, random *rand.Rand) {
	w.do(ctx, poolKey, func(ctx context.Context, lease *locker.Lease) {
		w.holdWhile(poolKey, lease, func() { w.workThenUseNetwork(ctx, about(random, w.Pace)) })
	})
}

func (w *workload) mixLimits(ctx context.Context, random *rand.Rand) {
	option := []locker.LockOption{locker.Shared(), locker.Shared(), locker.Shared(), locker.Limit(mixedLimit), locker.Limit(1)}[random.IntN(5)]
	w.do(ctx, mixedKey, func(ctx context.Context, lease *locker.Lease) {
		w.holdWhile(mixedKey, lease, func() { w.workThenUseNetwork(ctx, about(random, w.Pace/2)) })
	}, option, locker.Label("mixed"))
}

func (w *workload) transfer(ctx context.Context, random *rand.Rand) {
	keys := []string{fromKey.String(), toKey.String()}
	if random.IntN(2) == 0 {
		slices.Reverse(keys)
	}
	ran := false
	err := w.locks.DoAll(ctx, keys, func(ctx context.Context) error {
		ran = true
		from, _ := locker.LeaseFor(ctx, fromKey.String())
		to, _ := locker.LeaseFor(ctx, toKey.String())
		w.holdWhile(fromKey, from, func() { w.holdBriefly(toKey, to) })
		return nil
	})
	if !ran {
		w.noteGivingUp(ctx, fromKey, err)
	}
	sleep(ctx, about(random, w.Pace/2))
}

// abandonWaits abandons waits, some of them in the middle of a call to the store.
func (w *workload) abandonWaits(ctx context.Context, random *rand.Rand) {
	k := []key{hotKey, ledgerKey, poolKey}[random.IntN(3)]
	brief, cancel := context.WithTimeout(ctx, about(random, 2*time.Millisecond))
	defer cancel()
	if lease, err := w.locks.Lock(brief, k.String(), locker.Limit(k.limit())); err == nil {
		w.holdBriefly(k, lease)
		_ = lease.Unlock() // the lease runs out
	}
	sleep(ctx, about(random, 2*w.Pace))
}

// takeFresh asks for a key that nobody has ever asked for, which cannot be busy.
func (w *workload) takeFresh(ctx context.Context, random *rand.Rand) {
	name, began := fmt.Sprint(freshKey, ":", w.journal.lastID.Add(1)), now()
	opts := [][]locker.LockOption{{locker.WaitAtMost(0)}, {locker.WaitAtMost(w.Pace)}, {locker.SkipIfBusy()}}[random.IntN(3)]
	ran := false
	err := w.locks.Do(ctx, name, func(ctx context.Context) error {
		ran = true
		w.holdBriefly(freshKey, leaseIn(ctx))
		return nil
	}, opts...)
	if !ran && (err == nil || errors.Is(err, locker.ErrBusy)) {
		w.journal.record(&event{Kind: foundBusy, Outcome: failed, Key: freshKey, From: began, To: now()})
	}
	sleep(ctx, about(random, 2*w.Pace))
}

// runTick asks for each tick in turn until Once returns nil for it, so that no
// tick is merged into a later one and every one must be run.
func (w *workload) runTick(ctx context.Context, random *rand.Rand) {
	period := 2 * w.Pace
	if w.nextTick == 0 {
		last, err := w.locks.LastTick(ctx, tickKey.String())
		if err != nil {
			sleep(ctx, w.Pace)
			return
		}
		w.nextTick = max(int64(last.Sub(w.TickZero)/period), 0) + 1
	}
	due := w.TickZero.Add(time.Duration(w.nextTick) * period)
	sleep(ctx, time.Until(due))

	run := event{Kind: ranTick, Key: tickKey, Value: w.nextTick}
	var lease *locker.Lease
	ran, err := w.locks.Once(ctx, tickKey.String(), due, func(ctx context.Context) error {
		lease = leaseIn(ctx)
		run.Fence, run.From = lease.Fence(), liveAt(lease)
		w.holdWhile(tickKey, lease, func() { time.Sleep(about(random, w.Pace/10)) })
		run.To = now()
		w.journal.record(&run)
		return nil
	})
	if ran {
		run.Outcome = succeeded
		if err != nil || lease.Unlock() != nil { // a second Unlock tells whether the first came in time
			run.Outcome = failed
		}
		w.journal.record(&run)
	}
	if err == nil {
		w.journal.record(&event{Kind: passedTick, Outcome: succeeded, Key: tickKey, Value: w.nextTick, To: now()})
		w.nextTick++
	} else if !ran {
		w.noteGivingUp(ctx, tickKey, err)
	}
}

func (w *workload) do(ctx context.Context, k key, job func(context.Context, *locker.Lease), opts ...locker.LockOption) {
	ran := false
	err := w.locks.Do(ctx, k.String(), func(ctx context.Context) error {
		ran = true
		job(ctx, leaseIn(ctx))
		return nil
	}, append([]locker.LockOption{locker.Limit(k.limit())}, opts...)...)
	if !ran {
		w.noteGivingUp(ctx, k, err)
	}
}

func (w *workload) noteGivingUp(ctx context.Context, k key, err error) {
	if ctx.Err() == nil {
		log.Printf("gave up on %v: %v", k, err)
		w.journal.record(&event{Kind: gaveUp, Outcome: failed, Key: k, To: now()})
		sleep(ctx, w.Pace)
	}
}

// workThenUseNetwork takes a while, and then needs the store's network. So a holder that is
// cut off goes on until it is told, and the whole of its lease is put to the test.
func (w *workload) workThenUseNetwork(ctx context.Context, d time.Duration) {
	for sleep(ctx, d); ctx.Err() == nil; sleep(ctx, lookEvery) {
		if _, err := w.locks.LastTick(ctx, tickKey.String()); err == nil {
			return
		}
	}
}

func (w *workload) holdBriefly(k key, lease *locker.Lease) {
	e := event{Kind: leased, Key: k, Limit: limitOf(k, lease), Fence: lease.Fence(), From: now()}
	runtime.Gosched()
	w.note(&e, lease, succeeded)
}

func (w *workload) holdWhile(k key, lease *locker.Lease, work func()) {
	e := event{Kind: leased, Key: k, Limit: limitOf(k, lease), Fence: lease.Fence(), From: now()}
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	for w.note(&e, lease, pending) {
		select {
		case <-time.After(lookEvery):
		case <-done:
			w.note(&e, lease, succeeded)
			return
		}
	}
	<-done
}

// note records how long the lease has lasted, and reports whether it is live.
func (w *workload) note(e *event, lease *locker.Lease, ifLive outcome) bool {
	e.Outcome = failed
	if at := liveAt(lease); at != 0 {
		e.To, e.Outcome = at, ifLive
	}
	w.journal.record(e)
	return e.Outcome != failed
}

// liveAt returns an instant at which the lease was live, or 0 if it has ended.
// It reads the clock first, as the process may be frozen between the two steps.
func liveAt(lease *locker.Lease) instant {
	if at := now(); lease.Err() == nil {
		return at
	}
	return 0
}

func limitOf(k key, lease *locker.Lease) int32 {
	switch {
	case lease.Shared():
		return math.MaxInt32
	case k == mixedKey && !lease.Exclusive():
		return mixedLimit
	}
	return int32(k.limit())
}

func leaseIn(ctx context.Context) *locker.Lease {
	lease, _ := locker.FromContext(ctx)
	return lease
}

// about returns from half of d to one and a half times it.
func about(random *rand.Rand, d time.Duration) time.Duration {
	return d/2 + time.Duration(random.Int64N(int64(d)))
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
