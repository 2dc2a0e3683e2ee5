package main

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/joblock/joblock/locker"
)

func newJobs(s *store) *cobra.Command {
	return listing[locker.JobInfo]{fromStore(s, (*connection).jobs), writeJobsTable, writeJobsJSON}.addTo(&cobra.Command{
		Use:   "jobs [PREFIX]",
		Short: "Show what scheduled jobs ran, missed and will run",
		Long: `Show the scheduled jobs whose keys begin with PREFIX, or all of them: those of
package schedule, of asynq's scheduler, and of 'joblock run' with --every or --cron.

A next tick that is well in the past means that nobody is attending to the job.`,
		Example: `  joblock jobs
  joblock jobs --json | jq -r '.[] | select(.missed > 0) | .key'`,
	})
}

func writeJobsTable(w io.Writer, jobs []locker.JobInfo) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "KEY\tTYPE\tSPEC\tLAST TICK\tOUTCOME\tHOLDER\tTOOK\tMISSED\tNEXT\tNOTE")
	for _, j := range jobs {
		took := "-"
		if j.Duration > 0 {
			took = j.Duration.Round(time.Millisecond).String()
		}
		var notes []string
		if j.Error != "" && j.Error != j.MissedReason {
			firstLine, _, _ := strings.Cut(j.Error, "\n")
			notes = append(notes, firstLine)
		}
		if j.Missed > 0 {
			notes = append(notes, fmt.Sprintf("last missed %s: %s", timestamp(j.LastMissed), j.MissedReason))
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\t%s\t%d\t%s\t%s\n",
			shown(j.Key), shownOrDash(j.Type), shown(j.Spec), timeOrDash(j.LastTick), oneLine(cmp.Or(string(j.Outcome), "-")),
			shownOrDash(j.Holder), took, j.Missed, timeOrDash(j.Next), oneLine(cmp.Or(strings.Join(notes, "; "), "-")))
	}
	return table.Flush()
}

type jsonJob struct {
	Key          string         `json:"key"`
	KeyBytes     []byte         `json:"key_base64,omitempty"`
	Type         string         `json:"type,omitzero"`
	Spec         string         `json:"spec"`
	LastTick     time.Time      `json:"last_tick,omitzero"`
	Outcome      locker.Outcome `json:"outcome,omitzero"`
	Error        string         `json:"error,omitzero"`
	Holder       string         `json:"holder,omitzero"`
	Started      time.Time      `json:"started,omitzero"`
	Seconds      float64        `json:"seconds,omitzero"`
	Missed       int64          `json:"missed"`
	LastMissed   time.Time      `json:"last_missed,omitzero"`
	MissedReason string         `json:"missed_reason,omitzero"`
	Next         time.Time      `json:"next,omitzero"`
}

func writeJobsJSON(w io.Writer, jobs []locker.JobInfo) error {
	rows := make([]jsonJob, len(jobs))
	for i, j := range jobs {
		rows[i] = jsonJob{
			Key: j.Key, KeyBytes: unlessUTF8(j.Key), Type: j.Type, Spec: j.Spec,
			LastTick: j.LastTick, Outcome: j.Outcome, Error: j.Error, Holder: j.Holder, Started: j.Started, Seconds: j.Duration.Seconds(),
			Missed: j.Missed, LastMissed: j.LastMissed, MissedReason: j.MissedReason, Next: j.Next,
		}
	}
	return printJSON(w, rows)
}
