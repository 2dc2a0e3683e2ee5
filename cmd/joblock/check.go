package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"
)

func newCheck(s *store) *cobra.Command {
	return &cobra.Command{
		Use:   "check",
		Short: "Test the store, and report settings that weaken the locks",
		Long: `Take, renew and release a key of its own, and report how long each step took and
any server setting that weakens the promises. Warnings leave the exit status 0.`,
		Example: `  joblock check --store mysql://app@db.internal/jobs`,
		Args:    argumentCount(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, cancel := context.WithTimeout(cmd.Context(), answerTimeout)
			defer cancel()
			began := time.Now()
			c, err := s.connect(ctx)
			if err != nil {
				return err
			}
			defer c.close()
			connect := time.Since(began)
			health, err := c.Check(ctx)
			if err != nil {
				return failure{code: exitBroken, err: err}
			}

			row := func(name, value string) { fmt.Fprintf(cmd.OutOrStdout(), "%-11s %s\n", name, oneLine(value)) }
			took := func(d time.Duration) string { return fmt.Sprintf("%.2f ms", d.Seconds()*1000) }
			row("store", c.location.String())
			row("lease time", c.TTL().String())
			row("connect", took(connect))
			row("take", took(health.Take))
			row("renew", took(health.Renew))
			row("release", took(health.Release))
			for _, weakness := range health.Weaknesses {
				row("warning", weakness)
			}
			if len(health.Weaknesses) == 0 {
				row("settings", "no weakness found")
			}
			return nil
		},
	}
}
