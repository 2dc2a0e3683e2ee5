package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/joblock/joblock/locker"
)

// shown returns a key or a holder as one word that is safe on a terminal. Any
// other is quoted, in a form that strconv.Unquote undoes.
func shown(s string) string {
	quoted := strconv.Quote(s)
	if s == "" || strings.Contains(s, " ") || quoted != `"`+s+`"` {
		return quoted
	}
	return s
}

func shownOrDash(s string) string {
	if s == "" {
		return "-"
	}
	return shown(s)
}

func timeOrDash(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return timestamp(t)
}

// oneLine escapes what a terminal would act on. Errors quote servers' text.
func oneLine(s string) string {
	return escapeUnprintable(strings.ReplaceAll(s, "\n", "; "), func(r rune) string {
		return strings.Trim(strconv.QuoteRune(r), "'")
	})
}

// escapeUnprintable also turns bytes that are not UTF-8 into U+FFFD.
func escapeUnprintable(s string, escape func(rune) string) string {
	var b strings.Builder
	for _, r := range s {
		if strconv.IsPrint(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(escape(r))
		}
	}
	return b.String()
}

// say writes one line to standard error. The library's errors bring their own
// prefix, at each level of wrapping.
func say(message string) {
	message = strings.ReplaceAll(strings.TrimPrefix(message, "joblock: "), ": joblock: ", ": ")
	fmt.Fprintln(os.Stderr, "joblock:", oneLine(message))
}

func timestamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }

// heldBy describes leases, of which there is at least one.
func heldBy(leases []locker.Info) string {
	text := fmt.Sprintf("held by %s since %s", shown(leases[0].Holder), timestamp(leases[0].Since))
	if len(leases) > 1 {
		text += fmt.Sprintf(", and by %d more", len(leases)-1)
	}
	return text
}

// notes is a [slog.Handler] that passes the Locker's log on to say.
type notes struct{ attrs []slog.Attr }

func newLogger() *slog.Logger { return slog.New(notes{}) }

func (notes) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelInfo }
func (n notes) WithGroup(string) slog.Handler                  { return n }
func (n notes) WithAttrs(attrs []slog.Attr) slog.Handler {
	return notes{append(attrs, n.attrs...)}
}

// Handle drops what the program's last line is about to say.
func (n notes) Handle(_ context.Context, record slog.Record) error {
	record = record.Clone()
	record.AddAttrs(n.attrs...)
	line := record.Message
	for attr := range record.Attrs {
		if err, ok := attr.Value.Any().(error); ok && (errors.Is(err, locker.ErrLost) || errors.Is(err, locker.ErrRefused)) {
			return nil
		}
		line += " " + attr.Key + "=" + shown(attr.Value.String())
	}
	say(line)
	return nil
}
