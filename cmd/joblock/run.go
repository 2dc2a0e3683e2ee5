package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os/exec"
	"runtime"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/joblock/joblock/cmd/joblock/internal/group"
	"github.com/joblock/joblock/internal/timetable"
	"github.com/joblock/joblock/locker"
)

const runSyntax = "run takes one key, then --, then the command"

// leastWaitForStore leaves a run with a short --wait the time to connect.
const leastWaitForStore = 5 * time.Second

type runFlags struct {
	noWait, skip, quiet, shared bool
	wait, hold, every, ttl      time.Duration
	limit                       int
	holder, cron                string
}

func newRun(s *store) *cobra.Command {
	f := runFlags{ttl: locker.DefaultTTL}
	cmd := &cobra.Command{
		Use:   "run [flags] KEY -- COMMAND [ARG...]",
		Short: "Run a command while holding a key",
		Long: `Wait for KEY, run COMMAND, and free the key when the command's whole process
group has ended. The command gets the standard streams, signals, and the
variables JOBLOCK_KEY, JOBLOCK_FENCE and, with --every or --cron, JOBLOCK_TICK.

If the lease ends, the group gets SIGTERM, and SIGKILL before anyone else can
enter. If joblock is killed, so is the group.

The exit status is the command's, or: 64 usage, 69 the store is broken, 75 busy,
76 the lease was lost, 124 held too long, 126 cannot run, 127 not found.`,
		Example: `  joblock run db:migrate -- ./migrate up
  joblock run --skip --hold-at-most 10m search:rebuild -- ./rebuild
  joblock run --shared ledger -- ./post
  joblock run --limit 3 --wait 5m backups -- ./backup

  # in the crontab of every host: one run an hour in all
  0 * * * * joblock run --quiet --cron '0 * * * *' report -- /opt/report`,
		Args: func(cmd *cobra.Command, args []string) error {
			if cmd.ArgsLenAtDash() != 1 || len(args) < 2 {
				return usageError(cmd, runSyntax)
			}
			return nil
		},
		ValidArgsFunction: func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
			if len(args) > 0 {
				return nil, cobra.ShellCompDirectiveDefault
			}
			return s.completeKey(cmd, args, prefix)
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			j, err := f.newJob(cmd, args[0], args[1:])
			if err != nil {
				return err
			}
			c, err := f.connect(cmd.Context(), s, j)
			if err != nil {
				return err
			}
			defer c.close()
			return j.run(cmd.Context(), c)
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.BoolVarP(&f.noWait, "no-wait", "n", false, "if the key is busy, exit with 75 at once")
	flags.VarP((*duration)(&f.wait), "wait", "w", "if the key is still busy after this long, exit with 75")
	flags.BoolVar(&f.skip, "skip", false, "if the key is busy, exit with 0: at once, or after --wait")
	flags.IntVar(&f.limit, "limit", 1, "let up to `n` hold the key at once")
	flags.BoolVar(&f.shared, "shared", false, "hold the key with any number of other --shared runs, but never beside one without it")
	flags.Var((*duration)(&f.every), "every", "run once per period of this length, on whichever host is first")
	flags.StringVar(&f.cron, "cron", "", "run once per tick of this crontab `spec`, in the local time zone, on whichever host is first")
	flags.Var((*duration)(&f.hold), "hold-at-most", "stop the command after this long, and exit with 124")
	flags.Var((*duration)(&f.ttl), "ttl", "the lease time: how long a dead host keeps the key")
	flags.StringVar(&f.holder, "holder", "", "the `name` that others see (default host:pid)")
	flags.BoolVarP(&f.quiet, "quiet", "q", false, "print errors only")
	flags.VarPF(&helpFlag{flags: flags}, "help", "h", "help for run").NoOptDefVal = "true"
	return cmd
}

// problem returns what is wrong with the flags, or "".
func (f *runFlags) problem(given func(flag string) bool) string {
	switch {
	case f.noWait && f.wait > 0:
		return "--no-wait and --wait contradict each other"
	case f.limit < 1 || f.limit > locker.MaxLimit:
		return fmt.Sprintf("--limit must be from 1 to %d", locker.MaxLimit)
	case given("every") && (f.every < time.Second || f.every > 366*24*time.Hour || f.every%time.Millisecond != 0):
		return "--every must be from 1s to 366d, in whole milliseconds"
	case given("every") && given("cron"):
		return "--every and --cron contradict each other"
	case f.shared && given("limit"):
		return "--shared and --limit contradict each other"
	case (given("every") || given("cron")) && (f.limit > 1 || f.shared):
		return "--every or --cron runs on one host, so it takes no --limit or --shared"
	case given("hold-at-most") && f.hold == 0:
		return "--hold-at-most must be above zero"
	case f.ttl < locker.MinTTL || f.ttl > locker.MaxTTL:
		return fmt.Sprintf("--ttl must be from %v to %v", locker.MinTTL, locker.MaxTTL)
	case len(f.holder) > locker.MaxHolderLen:
		return fmt.Sprintf("--holder must have at most %d bytes", locker.MaxHolderLen)
	case !group.Supported:
		return "run works on Linux and macOS, not on " + runtime.GOOS
	}
	return ""
}

// newJob finds every mistake that it can before the key is taken.
func (f *runFlags) newJob(cmd *cobra.Command, key string, command []string) (*job, error) {
	if problem := f.problem(cmd.Flags().Changed); problem != "" {
		return nil, usageError(cmd, problem)
	}
	j := &job{key: key, args: command, hold: f.hold, skip: f.skip, quiet: f.quiet, options: []locker.LockOption{locker.Limit(f.limit)}}
	if f.shared {
		j.options = append(j.options, locker.Shared())
	}
	j.alone = f.limit == 1 && !f.shared
	if f.noWait || f.skip || cmd.Flags().Changed("wait") {
		j.waitUntil = time.Now().Add(f.wait)
	}
	if f.every > 0 {
		j.period = periodAt(time.Now(), timetable.Every(f.every))
	} else if cmd.Flags().Changed("cron") {
		spec, err := timetable.Parse(f.cron, time.Local) // as cron reads it
		if err != nil {
			return nil, fmt.Errorf("--cron: %w", err)
		}
		j.period = periodAt(time.Now(), spec)
	}
	j.mayWait = j.waitUntil.IsZero() || f.wait > 0
	if j.period != nil && (j.waitUntil.IsZero() || j.waitUntil.After(j.period.end)) { // or cron would pile up runs behind one that hangs
		j.waitUntil = j.period.end
	}
	if err := locker.Validate(key, j.options...); err != nil {
		return nil, err
	}

	var err error
	switch j.path, err = exec.LookPath(command[0]); {
	case err == nil || errors.Is(err, exec.ErrDot): // the user's own PATH says so
		return j, nil
	case strings.ContainsAny(command[0], "=@"): // a misplaced setting or URL, perhaps with a password
		return nil, failure{code: exitNotFound, err: errors.New("the word after -- is no command that can be run; flags go before --, and variables before joblock")}
	case errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist):
		return nil, failure{code: exitNotFound, err: fmt.Errorf("command not found: %s", shown(command[0]))}
	}
	return nil, failure{code: exitCannotRun, err: err}
}

// connect waits for the store if the job may wait for its key.
func (f *runFlags) connect(ctx context.Context, s *store, j *job) (*connection, error) {
	opts := []locker.Option{locker.WithTTL(f.ttl)}
	if f.holder != "" {
		opts = append(opts, locker.WithHolder(f.holder))
	}
	if f.quiet {
		opts = append(opts, locker.WithLogger(slog.New(slog.DiscardHandler)))
	}
	if j.mayWait {
		opts = append(opts, locker.WaitForStore())
	}
	if !j.waitUntil.IsZero() && j.mayWait {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, max(time.Until(j.waitUntil), leastWaitForStore))
		defer cancel()
	}
	return s.connect(ctx, opts...)
}
