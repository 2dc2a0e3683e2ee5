package main

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/joblock/joblock/cmd/joblock/internal/group"
	"github.com/joblock/joblock/internal/timing"
	"github.com/joblock/joblock/locker"
)

// announceAfter spares a run that gets its key at once the listing of holders.
const announceAfter = 250 * time.Millisecond

// A job is one command to run under a key.
type job struct {
	key, path   string
	args        []string
	options     []locker.LockOption
	waitUntil   time.Time // zero to wait for ever
	period      *period   // nil without --every or --cron
	hold        time.Duration
	skip, quiet bool
	alone       bool // it has no limit above 1
	mayWait     bool
}

func (j *job) note(format string, args ...any) {
	if !j.quiet {
		say(fmt.Sprintf(format, args...))
	}
}

func (j *job) run(ctx context.Context, c *connection) error {
	ctx, abandon := context.WithCancelCause(ctx)
	defer abandon(nil)
	signals := group.NotifyStop()

	waiting, endWait := context.WithCancel(ctx)
	var announcer, listener sync.WaitGroup
	defer announcer.Wait()
	defer listener.Wait()
	defer endWait()
	announcer.Go(func() { j.announce(waiting, c, abandon) })
	listener.Go(func() {
		select {
		case sig := <-signals:
			abandon(signalFailure(sig))
		case <-waiting.Done():
		}
	})

	var started bool
	var result, lost error
	body := func(held context.Context) error {
		endWait()
		listener.Wait() // from here on, signals are the command's
		if ctx.Err() != nil {
			return ctx.Err()
		}
		lease, _ := locker.FromContext(held)
		exit, err := group.Run(j.command(c, lease), signals)
		if !errors.Is(err, group.ErrTimedOut) && (err != nil || exit.Interrupted) {
			abandon(nil) // so that Once leaves the tick to another host
		}
		started, result, lost = true, j.outcome(exit, err), lease.Err()
		return result
	}
	var err error
	if j.period == nil {
		err = c.Do(ctx, j.key, body, j.lockOptions()...)
	} else {
		err = j.once(ctx, c, body)
	}
	endWait()

	switch {
	case errors.Is(err, errRunElsewhere):
		j.note("%s is still being run for the period from %s, which has ended", shown(j.key), timestamp(j.period.tick))
		return nil
	case !started && ctx.Err() != nil:
		return context.Cause(ctx)
	case !started && errors.Is(err, locker.ErrBusy):
		return j.busy(ctx, c)
	case !started && err == nil:
		j.note("%s has already run for the period from %s", shown(j.key), timestamp(j.period.tick))
		return nil
	case lost != nil && result != nil && !errors.Is(result, locker.ErrLost):
		return lockFailure(fmt.Errorf("stopped the command: %w", lost))
	case err == result: //nolint:errorlint // a wrapped result has more to report
		return result
	}
	return lockFailure(err)
}

func (j *job) lockOptions() []locker.LockOption {
	if j.waitUntil.IsZero() {
		return j.options
	}
	return append(slices.Clip(j.options), locker.WaitAtMost(max(time.Until(j.waitUntil), 0)))
}

func (j *job) command(c *connection, lease *locker.Lease) group.Command {
	// An outer run's variables must not show through.
	env := slices.DeleteFunc(os.Environ(), func(v string) bool {
		name, _, _ := strings.Cut(v, "=")
		return name == "JOBLOCK_KEY" || name == "JOBLOCK_FENCE" || name == "JOBLOCK_TICK" || name == heldVariable
	})
	env = append(env, "JOBLOCK_KEY="+j.key, "JOBLOCK_FENCE="+strconv.FormatInt(lease.Fence(), 10))
	env = append(env, heldVariable+"="+strings.Join(append(outerLeases(), leaseName(j.key, lease.Fence())), " "))
	if j.period != nil {
		env = append(env, "JOBLOCK_TICK="+timestamp(j.period.tick))
	}
	// The time limit is not HoldAtMost: a lease that has ended is not told if the
	// store is then lost, and the command's grace would have to be short.
	return group.Command{
		Path: j.path, Args: j.args, Env: env, Lease: lease, TTL: c.TTL, Timeout: j.hold,
		Lingering: func() { j.note("keeping %s until the command's background processes end", shown(j.key)) },
	}
}

func (j *job) outcome(exit group.Exit, err error) error {
	switch {
	case errors.Is(err, group.ErrTimedOut):
		return failure{code: exitTimedOut, err: fmt.Errorf("stopped the command after %v (--hold-at-most)", j.hold)}
	case errors.Is(err, locker.ErrLost):
		return lockFailure(err)
	case err != nil:
		return failure{code: exitCannotRun, err: err}
	case exit.Code != 0:
		return failure{code: exit.Code, interrupted: exit.Signal == syscall.SIGINT, byKeyboard: exit.ByKeyboard}
	}
	return nil
}

// heldVariable lists the leases of all the runs that a command is inside.
const heldVariable = "JOBLOCK_HELD"

func outerLeases() []string { return strings.Fields(os.Getenv(heldVariable)) }

func leaseName(key string, fence int64) string {
	return url.QueryEscape(key) + "=" + strconv.FormatInt(fence, 10)
}

// announce says whom the job is waiting for, unless that is a run that
// started this one, which would never let go.
func (j *job) announce(waiting context.Context, c *connection, abandon context.CancelCauseFunc) {
	for delay := announceAfter; timing.Sleep(waiting, delay); delay = min(2*delay, time.Minute) {
		leases, _ := c.holders(waiting, j.key)                               // the Locker logs an outage
		if len(leases) == 0 || waiting.Err() != nil || c.StoreErr() != nil { // its own claim may be listed then
			continue
		}
		if slices.ContainsFunc(leases, j.waitsForItsOwnRun) {
			abandon(fmt.Errorf("%s is held by the 'joblock run' that started this one", shown(j.key)))
		} else {
			j.note("waiting for %s, %s", shown(j.key), heldBy(leases))
		}
		return
	}
}

// waitsForItsOwnRun is false of two runs under a limit, since another holder may make room.
func (j *job) waitsForItsOwnRun(held locker.Info) bool {
	isOuter := slices.Contains(outerLeases(), leaseName(j.key, held.Fence))
	return isOuter && held.Waiting > 0 && (j.alone || held.Limit == 1 || held.Limit == locker.SharedLimit)
}

func (j *job) busy(ctx context.Context, c *connection) error {
	if j.skip && j.quiet {
		return nil
	}
	message := shown(j.key) + " is busy"
	if leases, _ := c.holders(ctx, j.key); len(leases) > 0 { // it is busy, whether or not we learn who has it
		message += ", " + heldBy(leases)
	}
	if j.skip {
		j.note("skipped: %s", message)
		return nil
	}
	return failure{code: exitBusy, err: errors.New(message)}
}
