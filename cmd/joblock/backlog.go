package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/joblock/joblock/internal/storeurl"
	"github.com/joblock/joblock/middleware/asynqlock"
)

func newBacklog(s *store) *cobra.Command {
	var queue string
	read := func(ctx context.Context, prefix string) ([]asynqlock.BacklogInfo, error) {
		backlogs, err := s.backlogs(ctx)
		return slices.DeleteFunc(backlogs, func(b asynqlock.BacklogInfo) bool {
			return !strings.HasPrefix(b.Key, prefix) || queue != "" && b.Queue != queue
		}), err
	}
	cmd := listing[asynqlock.BacklogInfo]{read, writeBacklogTable, writeBacklogJSON}.addTo(&cobra.Command{
		Use:   "backlog [PREFIX]",
		Short: "Show the asynq tasks that wait for each key",
		Long: `Show, for each queue and each key that begins with PREFIX, how many asynq tasks
wait, since when, and which archived task has halted the key.

Backlogs are kept beside asynq's queues. If the locks are on another server, give
the URL of asynq's Redis as --store.`,
		Example: `  joblock backlog --store redis://queues.internal
  joblock backlog account: --queue billing --json | jq '.[] | select(.halted_by)'`,
	})
	cmd.Flags().StringVar(&queue, "queue", "", "show only the queue with this `NAME`")
	return cmd
}

func (s *store) backlogs(ctx context.Context) ([]asynqlock.BacklogInfo, error) {
	location, err := s.locate()
	if err != nil {
		return nil, err
	}
	client, err := location.OpenRedis()
	if errors.Is(err, storeurl.ErrNotRedis) {
		return nil, fmt.Errorf("backlogs are in the Redis that has asynq's queues, not in %s; pass its URL as --store", location)
	}
	if err != nil {
		return nil, err
	}
	defer func() { _ = client.Close() }() // it has only read

	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	backlogs, err := asynqlock.NewClientFromRedisClient(client).Backlogs(ctx)
	if err != nil {
		return nil, failure{code: exitBroken, err: fmt.Errorf("%s: %w", location, err)}
	}
	return backlogs, nil
}

func writeBacklogTable(w io.Writer, backlogs []asynqlock.BacklogInfo) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "QUEUE\tKEY\tWAITING\tSINCE\tHALTED BY")
	for _, b := range backlogs {
		since, haltedBy := "-", "-"
		if b.Waiting > 0 {
			since = timestamp(b.Since)
		}
		if b.HaltedBy != "" {
			haltedBy = shown(b.HaltedBy)
		}
		fmt.Fprintf(table, "%s\t%s\t%d\t%s\t%s\n", shown(b.Queue), shown(b.Key), b.Waiting, since, haltedBy)
	}
	return table.Flush()
}

type jsonBacklog struct {
	Queue    string    `json:"queue"`
	Key      string    `json:"key"`
	KeyBytes []byte    `json:"key_base64,omitempty"`
	Waiting  int       `json:"waiting"`
	Since    time.Time `json:"since,omitzero"`
	HaltedBy string    `json:"halted_by,omitempty"`
}

func writeBacklogJSON(w io.Writer, backlogs []asynqlock.BacklogInfo) error {
	rows := make([]jsonBacklog, len(backlogs))
	for i, b := range backlogs {
		rows[i] = jsonBacklog{
			Queue: b.Queue, Key: b.Key, KeyBytes: unlessUTF8(b.Key), Waiting: b.Waiting, Since: b.Since.UTC(), HaltedBy: b.HaltedBy,
		}
	}
	return printJSON(w, rows)
}
