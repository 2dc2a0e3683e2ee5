package main

import (
	"context"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/joblock/joblock/locker"
)

// A listing is a verb that shows the rows whose keys begin with its argument.
type listing[Row any] struct {
	read                  func(ctx context.Context, prefix string) ([]Row, error)
	writeTable, writeJSON func(io.Writer, []Row) error
}

// addTo gives cmd its arguments, its --json flag and its action.
func (l listing[Row]) addTo(cmd *cobra.Command) *cobra.Command {
	asJSON := cmd.Flags().Bool("json", false, "print a JSON array")
	cmd.Args = argumentCount(0, 1)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		rows, err := l.read(cmd.Context(), strings.Join(args, ""))
		if err != nil {
			return err
		}
		write := l.writeTable
		if *asJSON {
			write = l.writeJSON
		}
		if err := write(cmd.OutOrStdout(), rows); err != nil {
			return failure{code: exitBroken, err: err}
		}
		return nil
	}
	return cmd
}

// fromStore returns a listing's read function, which opens the store read-only.
func fromStore[Row any](s *store, read func(*connection, context.Context, string) ([]Row, error)) func(context.Context, string) ([]Row, error) {
	return func(ctx context.Context, prefix string) ([]Row, error) {
		c, err := s.connect(ctx, locker.ReadOnly())
		if err != nil {
			return nil, err
		}
		defer c.close()
		rows, err := read(c, ctx, prefix)
		if err != nil {
			return nil, lockFailure(err)
		}
		return rows, nil
	}
}
