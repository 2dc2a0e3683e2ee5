package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/joblock/joblock/locker"
)

const revokePoll = 200 * time.Millisecond

func newRevoke(s *store) *cobra.Command {
	var noWait, quoted bool
	cmd := &cobra.Command{
		Use:   "revoke KEY",
		Short: "End the lease on a key, whoever holds it",
		Long: `End every lease on KEY, and wait until those holders have let go.

A holder is told at its next renewal. It keeps the key until it has stopped, or
for one lease time at most. A key that nobody holds is no error.`,
		Example: `  joblock revoke search:rebuild
  joblock revoke --quoted '"tenant\x00\xff"'`,
		Args:              argumentCount(1, 1),
		ValidArgsFunction: s.completeKey,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			key := args[0]
			if quoted {
				if key, err = strconv.Unquote(key); err != nil {
					return usageError(cmd, "--quoted takes a key in double quotes, as 'joblock list' shows it")
				}
			}
			if err := locker.Validate(key); err != nil {
				return err
			}
			c, err := s.connect(cmd.Context())
			if err != nil {
				return err
			}
			defer c.close()
			ended, err := c.revoke(cmd.Context(), cmd.OutOrStdout(), key)
			if err == nil && len(ended) > 0 && !noWait {
				err = c.awaitRelease(cmd.Context(), cmd.OutOrStdout(), key, ended)
			}
			if err != nil {
				return lockFailure(err)
			}
			return nil
		},
	}
	cmd.Flags().BoolVarP(&noWait, "no-wait", "n", false, "return without waiting for the holders to let go")
	cmd.Flags().BoolVar(&quoted, "quoted", false, "KEY is in quotes, with escapes, as 'joblock list' shows it")
	return cmd
}

// revoke returns the leases that it ended.
func (c *connection) revoke(ctx context.Context, out io.Writer, key string) ([]locker.Info, error) {
	ended, err := c.holders(ctx, key)
	if err != nil {
		return nil, err
	}
	if len(ended) == 0 {
		fmt.Fprintf(out, "%s is not held\n", shown(key))
		return nil, nil
	}
	if err := c.Revoke(ctx, key); err != nil {
		return nil, err
	}
	// The key may have changed hands between the listing and the revoking.
	after, err := c.holders(ctx, key)
	for _, l := range after {
		if l.Revoked && !includes(ended, l) {
			ended = append(ended, l)
		}
	}
	for _, l := range ended {
		fmt.Fprintf(out, "revoked %s, %s\n", shown(key), heldBy([]locker.Info{l}))
	}
	return ended, err
}

// awaitRelease does not wait for the key to be free: a waiter may get it at once.
func (c *connection) awaitRelease(ctx context.Context, out io.Writer, key string, ended []locker.Info) error {
	for ; ; time.Sleep(revokePoll) {
		leases, err := c.holders(ctx, key)
		switch {
		case err != nil:
			return fmt.Errorf("the holder may not have let go yet: %w", err)
		case len(leases) == 0:
			fmt.Fprintf(out, "%s is free\n", shown(key))
			return nil
		case !slices.ContainsFunc(leases, func(l locker.Info) bool { return includes(ended, l) }):
			fmt.Fprintf(out, "%s is now %s\n", shown(key), heldBy(leases))
			return nil
		}
	}
}

func includes(leases []locker.Info, lease locker.Info) bool {
	return slices.ContainsFunc(leases, func(l locker.Info) bool { return l.Fence == lease.Fence && l.Holder == lease.Holder })
}

// completeKey offers the held keys that need no quoting.
func (s *store) completeKey(cmd *cobra.Command, args []string, prefix string) (keys []string, _ cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), 2*time.Second)
	defer cancel()
	c, err := s.connect(ctx, locker.ReadOnly(), locker.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	defer c.close()
	leases, _ := c.List(ctx, prefix) // a prompt is no place for an error
	for _, l := range leases {
		if completable.MatchString(l.Key) {
			keys = append(keys, l.Key)
		}
	}
	return slices.Compact(keys), cobra.ShellCompDirectiveNoFileComp
}

// completable leaves out what a completion script might expand.
var completable = regexp.MustCompile(`^[\pL\pN_.:/@+-]+$`)
