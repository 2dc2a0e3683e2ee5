package chaos

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
)

// handOverMask covers the bits of a fence that count hand-overs within a process.
const handOverMask = 1<<8 - 1

// A tally is what happened in one trial.
type tally struct {
	faults                   map[string]faultTally
	grants, handedOver, lost int
	ticks, repeats           int
	writes, refused          int
}

type faultTally struct {
	count, long int
	worst       time.Duration
}

func (f faultTally) with(b injection) faultTally {
	if b.long {
		f.long++
	}
	return faultTally{f.count + 1, f.long, max(f.worst, b.recovery.Round(10*time.Millisecond))}
}

const allFaults = "(all)"

func (a *trial) tally() tally {
	t := tally{faults: map[string]faultTally{}}
	for _, b := range a.injections {
		t.faults[b.name], t.faults[allFaults] = t.faults[b.name].with(b), t.faults[allFaults].with(b)
	}
	run := map[int64]bool{}
	for _, e := range a.history.snapshot() {
		switch {
		case e.Kind == leased:
			t.grants++
			if e.Fence&handOverMask != 0 {
				t.handedOver++
			}
			if e.Outcome == failed {
				t.lost++
			}
		case e.Kind == ranTick && run[e.Value]:
			t.repeats++
		case e.Kind == ranTick:
			t.ticks++
			run[e.Value] = true
		case e.Kind == wrote && e.Outcome == succeeded:
			t.writes++
		case e.Kind == wrote && e.Outcome == refused:
			t.refused++
		}
	}
	return t
}

// summarise gives a table of faults for each set-up, and then one of them all.
// A recovery counts for each fault of its round.
func summarise(tallies map[string]tally) string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	names := slices.Sorted(maps.Keys(tallies))
	for _, name := range names {
		fmt.Fprintf(table, "\n%s\tfaults\tpast the lease\tworst recovery\n", name)
		for _, kind := range slices.Sorted(maps.Keys(tallies[name].faults)) {
			f := tallies[name].faults[kind]
			fmt.Fprintf(table, "  %s\t%d\t%d\t%v\n", kind, f.count, f.long, f.worst)
		}
	}
	fmt.Fprintln(table, "\nset-up\tfaults\tgrants\tof which handed over\tleases lost\tticks\trun again\tguarded writes\tstale writes refused\tworst recovery")
	var faults, grants, handedOver int
	for _, name := range names {
		t := tallies[name]
		all := t.faults[allFaults]
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%d\t%d\t%d\t%d\t%d\t%v\n",
			name, all.count, t.grants, t.handedOver, t.lost, t.ticks, t.repeats, t.writes, t.refused, all.worst)
		faults, grants, handedOver = faults+all.count, grants+t.grants, handedOver+t.handedOver
	}
	fmt.Fprintf(table, "total\t%d\t%d\t%d\t\n", faults, grants, handedOver)
	_ = table.Flush() // a Builder takes everything
	return text.String()
}
