// Package timing has the waits that a context can end, and reads durations.
package timing

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Sleep reports whether d passed before ctx ended.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}

// Repeat calls step at once, and again after each pause that it returns, until
// ctx ends. A sweep must start at once, or short-lived processes would never do
// their share.
func Repeat(ctx context.Context, step func(context.Context) (pause time.Duration)) {
	for {
		if !Sleep(ctx, step(ctx)) {
			return
		}
	}
}

// ParseDuration is [time.ParseDuration], and also takes days at the start, as in "3d" or "1d12h".
func ParseDuration(text string) (time.Duration, error) {
	days, rest, hasDays := strings.Cut(text, "d")
	if _, err := strconv.ParseFloat(days, 64); !hasDays || err != nil {
		return time.ParseDuration(text)
	}
	// Spelt out, the sum is checked for overflow.
	d, err := time.ParseDuration(days + "h" + strings.Repeat(strings.TrimLeft(days, "+-")+"h", 23) + rest)
	if err != nil {
		return 0, fmt.Errorf("invalid duration %q", text)
	}
	return d, nil
}
