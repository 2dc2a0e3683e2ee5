package main

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/joblock/joblock/internal/timing"

	"github.com/joblock/joblock/internal/storeurl"
)

// cobra's own errors quote the argument at fault, which may be a misplaced URL
// with its password. These quote only a plain word.
var plainWord = regexp.MustCompile(`^[\w-]+$`)

func usageError(cmd *cobra.Command, problem string) error {
	return fmt.Errorf("%s; see '%s --help'", problem, cmd.CommandPath())
}

func unknownCommand(root *cobra.Command, args []string) error {
	switch {
	case len(args) == 0:
		return nil
	case !plainWord.MatchString(args[0]):
		return usageError(root, "the first argument must be a command, and a URL goes after --store")
	}
	problem := fmt.Sprintf("unknown command %q", args[0])
	if near := root.SuggestionsFor(args[0]); len(near) > 0 {
		problem += fmt.Sprintf(" (did you mean %s?)", strings.Join(near, " or "))
	}
	return usageError(root, problem)
}

func flagError(cmd *cobra.Command, err error) error {
	var unknown *pflag.NotExistError
	var invalid *pflag.InvalidValueError
	var missing *pflag.ValueRequiredError
	problem := "a flag is malformed"
	switch {
	case errors.As(err, &invalid):
		problem = fmt.Sprintf("--%s takes %s", invalid.GetFlag().Name, map[string]string{
			"bool": "true or false", "int": "a whole number", "duration": "a time such as 500ms, 30s, 5m, 2h or 1d",
		}[invalid.GetFlag().Value.Type()])
	case errors.As(err, &missing):
		problem = fmt.Sprintf("--%s needs a value", missing.GetFlag().Name)
	case errors.As(err, &unknown) && plainWord.MatchString(unknown.GetSpecifiedName()):
		if problem = "unknown flag --"; unknown.GetSpecifiedShortnames() != "" {
			problem = "unknown flag -"
		}
		problem += unknown.GetSpecifiedName()
		if cmd.Name() == "run" {
			problem += " (" + runSyntax + ")"
		}
	}
	return usageError(cmd, problem)
}

// argumentCount refuses other counts of arguments with the command's usage line.
func argumentCount(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return usageError(cmd, "usage: "+cmd.UseLine())
		}
		return nil
	}
}

// refuseURLAsKey keeps a password out of the store and out of messages about the key.
func refuseURLAsKey(cmd *cobra.Command, args []string) error {
	if len(args) > 0 && storeurl.HasCredentials(args[0]) && cmd.Name() != cobra.ShellCompRequestCmd {
		return usageError(cmd, "the key is a store's URL, which goes after --store")
	}
	return nil
}

// A helpFlag is run's -h. With the -- forgotten it is more likely the command's, as in
// "run key mysqldump -h db". It then reads as false, so that the mistake is reported.
type helpFlag struct {
	flags *pflag.FlagSet
	given bool
}

func (h *helpFlag) Set(s string) (err error) {
	h.given, err = strconv.ParseBool(s)
	return err
}

func (h *helpFlag) String() string {
	dashIsMissing := h.flags.NArg() > 1 && h.flags.ArgsLenAtDash() != 1
	return strconv.FormatBool(h.given && !dashIsMissing)
}

func (*helpFlag) Type() string { return "bool" }

// IsBoolFlag keeps a value out of the flag's line in the help.
func (*helpFlag) IsBoolFlag() bool { return true }

// A duration is a flag that also takes days, and bare seconds as flock does.
type duration time.Duration

func (d *duration) Set(s string) error {
	if _, err := strconv.ParseFloat(s, 64); err == nil {
		s += "s"
	}
	parsed, err := timing.ParseDuration(s)
	if err != nil || parsed < 0 {
		return errors.New("not a duration")
	}
	*d = duration(parsed)
	return nil
}

func (d *duration) String() string {
	if *d == 0 {
		return "0" // which help takes for no default
	}
	return time.Duration(*d).String()
}

func (*duration) Type() string { return "duration" }
