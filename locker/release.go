package locker

import (
	"context"
	"errors"
	"time"
)

// release takes an abandoned claim out of the store's line. If its first try
// fails it waits for one more timeout, and leaves the rest to a goroutine.
func (l *Locker) release(c *claim) error {
	err := l.sendRelease(c)
	if err == nil {
		c.markReleased()
	} else if l.releaseInBackground(c, l.timeout) {
		return nil
	}
	return err
}

// releaseInBackground reports whether the store has confirmed the release within wait.
func (l *Locker) releaseInBackground(c *claim, wait time.Duration) bool {
	result := make(chan error, 1)
	go func() { result <- l.releaseWithRetries(c) }()
	select {
	case err := <-result:
		return err == nil
	case <-time.After(wait):
		return false
	}
}

// releaseWithRetries stops after a lease time, when the claim has run out anyway,
// and sooner during Close.
func (l *Locker) releaseWithRetries(c *claim) error {
	defer c.markReleased()
	began := time.Now()
	for failures := 1; ; failures++ {
		err := l.sendRelease(c)
		limit := l.TTL()
		if l.isClosing() {
			limit = l.timeout
		}
		if err == nil || errors.Is(err, ErrRefused) || time.Since(began) >= limit {
			return err
		}
		time.Sleep(l.backoff(failures))
	}
}

func (l *Locker) sendRelease(c *claim) error {
	ctx := l.releaseTimeouts.Context()
	l.mu.Lock()
	sent := c.forStoreLocked()
	l.mu.Unlock()
	err := l.session.Release(ctx, sent)
	if err != nil {
		l.storeFailed(ctx, sent.Key, err)
	}
	return err
}

// awaitReleased reports whether all the claims were released in time.
func awaitReleased(ctx context.Context, claims []*claim, within time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, within)
	defer cancel()
	for _, c := range claims {
		select {
		case <-c.done:
		case <-ctx.Done():
			return false
		}
	}
	return true
}
