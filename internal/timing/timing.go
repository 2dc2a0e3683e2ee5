// Package timing has the waits that a context can end.
package timing

import (
	"context"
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
