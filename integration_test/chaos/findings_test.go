package chaos

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// A check is one thing that must be true of a run.
type check string

const (
	oneHolder       check = "no more live leases than the smallest of their limits"
	fencesRise      check = "an exclusive fence is above all before it, and below all after"
	noStaleWrite    check = "no write under an ended lease is accepted"
	registerInOrder check = "the ledger is a fenced register"
	noLostWrite     check = "no acknowledged write is lost"
	everyTickRuns   check = "every tick is run"
	noTickRepeats   check = "a marked tick is not run again"
	busyIsTrue      check = "an outage is not reported as busy"
	outageRiddenOut check = "Do and Once ride out an outage"
	workResumes     check = "work resumes after a fault"
	goroutinesEnd   check = "no goroutine is left after Close"
	socketsClose    check = "no socket is left after Close"
	storeIsClean    check = "claims, watches and leftovers are gone from the store"
)

// The findings are the violations of each check.
type findings struct{ violations map[check][]string }

func (v *findings) add(c check, format string, args ...any) {
	if v.violations == nil {
		v.violations = map[check][]string{}
	}
	v.violations[c] = append(v.violations[c], fmt.Sprintf(format, args...))
}

func (v *findings) broken() []check { return slices.Sorted(maps.Keys(v.violations)) }

func (v *findings) String() string {
	var text strings.Builder
	for _, c := range v.broken() {
		found := v.violations[c]
		fmt.Fprintf(&text, "%d against %q:\n\t%s\n", len(found), c, strings.Join(found[:min(len(found), 5)], "\n\t"))
	}
	return text.String()
}

// only returns the events of one kind, in order of From.
func only(events []event, kind eventKind) (found []event) {
	for _, e := range events {
		if e.Kind == kind {
			found = append(found, e)
		}
	}
	slices.SortFunc(found, func(a, b event) int { return cmp.Compare(a.From, b.From) })
	return found
}

func (v *findings) checkHistory(events []event, injections []injection) {
	v.checkLeases(only(events, leased))
	runs := only(events, ranTick)
	v.checkTicksRun(runs, only(events, passedTick))
	v.checkTicksRunOnce(runs, injections)
	for _, e := range only(events, foundBusy) {
		v.add(busyIsTrue, "a key that nobody had asked for was busy: %v", e)
	}
	for _, e := range only(events, gaveUp) {
		v.add(outageRiddenOut, "worker %d gave up on %v at %v; its log says why", e.Worker, e.Key, e.To)
	}
}

// checkLeases needs no search for an order: a lease is known to be live
// throughout its span, so spans that overlap are a violation as they stand.
func (v *findings) checkLeases(leases []event) {
	var live [keyCount][]event
	var lastExclusive, highest [keyCount]event
	for _, e := range leases {
		if e.To == 0 || e.Key == freshKey {
			continue
		}
		others := slices.DeleteFunc(live[e.Key], func(other event) bool { return other.To <= e.From })
		live[e.Key] = append(others, e)
		if slices.ContainsFunc(live[e.Key], func(one event) bool { return len(live[e.Key]) > int(one.Limit) }) {
			v.add(oneHolder, "%v was live beside %v", e, others)
		}
		earlier := lastExclusive[e.Key]
		if e.Limit == 1 {
			earlier, lastExclusive[e.Key] = highest[e.Key], e
		}
		if e.Fence <= earlier.Fence {
			v.add(fencesRise, "%v came after %v", e, earlier)
		}
		if e.Limit == 1 || e.Fence > highest[e.Key].Fence {
			highest[e.Key] = e
		}
	}
}

// checkTicksRun demands that when Once returns nil for a tick, that tick and all
// before it have been run to their ends.
func (v *findings) checkTicksRun(runs, passes []event) {
	ended := map[int64]instant{}
	for _, run := range runs {
		if first, ok := ended[run.Value]; !ok || run.To < first {
			ended[run.Value] = run.To
		}
	}
	slices.SortFunc(passes, func(a, b event) int { return cmp.Compare(a.To, b.To) })
	next := int64(1)
	for _, pass := range passes {
		for ; next <= pass.Value; next++ {
			if at, ok := ended[next]; !ok || at > pass.To {
				v.add(everyTickRuns, "tick %d had not been run when worker %d passed tick %d at %v", next, pass.Worker, pass.Value, pass.To)
			}
		}
	}
}

// checkTicksRunOnce excuses a repeat only if the earlier runner died or lost its
// lease before it had marked the tick, or the store has since been made to forget.
func (v *findings) checkTicksRunOnce(runs []event, injections []injection) {
	var marks []event // each has a later tick than all that came after it
	for _, run := range runs {
		if run.From == 0 {
			continue
		}
		for _, mark := range slices.Backward(marks) {
			if mark.Value < run.Value {
				continue
			}
			if !slices.ContainsFunc(injections, func(b injection) bool { return b.forgets && b.healed > mark.From && b.struck < run.From }) {
				v.add(noTickRepeats, "%v ran tick %d after %v had marked tick %d", run, run.Value, mark, mark.Value)
			}
			break
		}
		if run.Outcome == succeeded {
			marks = append(slices.DeleteFunc(marks, func(mark event) bool { return mark.Value <= run.Value }), run)
		}
	}
}
