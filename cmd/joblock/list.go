package main

import (
	"fmt"
	"io"
	"strconv"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/joblock/joblock/locker"
)

func newList(s *store) *cobra.Command {
	return listing[locker.Info]{fromStore(s, (*connection).list), writeTable, writeJSON}.addTo(&cobra.Command{
		Use:     "list [PREFIX]",
		Aliases: []string{"ls"},
		Short:   "Show who holds which keys",
		Long: `Show the leases on keys that begin with PREFIX, or on all keys.

A key, holder or label with spaces or unprintable bytes is shown in quotes, as
'joblock revoke --quoted' takes it.`,
		Example: `  joblock list
  joblock list invoice: --json | jq -r '.[] | select(.waiting > 0) | .key'`,
	})
}

func writeTable(w io.Writer, leases []locker.Info) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "KEY\tHOLDER\tSINCE\tFENCE\tLIMIT\tWAITING\tSTATE\tLABEL")
	for _, l := range leases {
		state := "held"
		if l.Revoked {
			state = "revoked"
		}
		limit := strconv.Itoa(l.Limit)
		if l.Limit == locker.SharedLimit {
			limit = "shared"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%d\t%s\t%d\t%s\t%s\n", shown(l.Key), shown(l.Holder), timestamp(l.Since), l.Fence, limit, l.Waiting, state, shownOrDash(l.Label))
	}
	return table.Flush()
}

type jsonLease struct {
	Key         string    `json:"key"`
	KeyBytes    []byte    `json:"key_base64,omitempty"`
	Holder      string    `json:"holder"`
	HolderBytes []byte    `json:"holder_base64,omitempty"`
	Label       string    `json:"label,omitempty"`
	LabelBytes  []byte    `json:"label_base64,omitempty"`
	Since       time.Time `json:"since"`
	Fence       int64     `json:"fence,string"` // above 2^53, where jq and JavaScript round
	Limit       int       `json:"limit"`
	Shared      bool      `json:"shared,omitempty"`
	Waiting     int       `json:"waiting"`
	Revoked     bool      `json:"revoked"`
}

func writeJSON(w io.Writer, leases []locker.Info) error {
	rows := make([]jsonLease, len(leases))
	for i, l := range leases {
		rows[i] = jsonLease{
			Key: l.Key, KeyBytes: unlessUTF8(l.Key), Holder: l.Holder, HolderBytes: unlessUTF8(l.Holder),
			Label: l.Label, LabelBytes: unlessUTF8(l.Label), Shared: l.Limit == locker.SharedLimit,
			Since: l.Since.UTC(), Fence: l.Fence, Limit: l.Limit, Waiting: l.Waiting, Revoked: l.Revoked,
		}
	}
	return printJSON(w, rows)
}
