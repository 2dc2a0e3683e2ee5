// Joblock runs a command on one host of a fleet at a time, and shows and ends
// the leases in a store. A command is killed before its key can go to another,
// unless its whole host is frozen.
//
// Run "joblock help" for its commands.
package main

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/joblock/joblock/cmd/joblock/internal/group"
)

func main() {
	group.Intercept()
	err := newRoot().Execute()
	if err == nil {
		return
	}
	f := failure{code: exitUsage, err: err} // what cobra itself returns
	errors.As(err, &f)
	if f.err != nil {
		say(f.err.Error())
	}
	if f.interrupted {
		group.Interrupt(f.byKeyboard)
	}
	os.Exit(f.code)
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "joblock",
		Short: "Run commands under a fleet-wide lock, and see who holds what",
		Long: `Run commands under a fleet-wide lock, and see who holds what.

The store comes from --store or JOBLOCK_STORE. Put a URL with a password in the
variable: other users of the host can read a command line.

  redis://[user:password@]host[:port][/db]       rediss:// for TLS
  redis+sentinel://host1,host2/primary-name      rediss+sentinel://
  redis+cluster://host1,host2                    rediss+cluster://
  mysql://user:password@host[:port]/database     ?tls=true
  zk://[user:password@]host1,host2[/root]        zks://

Add ?ca=FILE for a private certificate authority.

Exit status: 64 usage, 69 the store is broken, 75 busy, 76 the lease was lost.`,
		Example: `  export JOBLOCK_STORE=redis://cache.internal
  joblock check
  joblock run db:migrate -- ./migrate up
  joblock list`,
		Version:                    version(),
		Args:                       unknownCommand,
		RunE:                       func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
		PersistentPreRunE:          refuseURLAsKey,
		SilenceErrors:              true,
		SilenceUsage:               true,
		SuggestionsMinimumDistance: 2,
	}
	root.SetFlagErrorFunc(flagError)
	root.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)
	var s store
	// The variable is not the flag's default, which help would print.
	root.PersistentFlags().StringVar(&s.url, "store", "", "the store's `URL` (default $JOBLOCK_STORE)")
	s.flag = root.PersistentFlags().Lookup("store")
	root.AddCommand(newRun(&s), newList(&s), newJobs(&s), newBacklog(&s), newRevoke(&s), newCheck(&s))
	return root
}

func version() string {
	v := "(unknown)"
	if info, ok := debug.ReadBuildInfo(); ok {
		v = info.Main.Version
	}
	return fmt.Sprintf("%s %s %s/%s", v, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}
