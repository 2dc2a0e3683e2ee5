package lockertest_test

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/locker/lockertest"
	"github.com/joblock/joblock/locker/memlock"
)

// A flaw is one mistake that an adapter might make.
type flaw struct {
	caughtBy string
	claim    func(*locker.Claim)
	answer   func(*locker.Answer)
}

var flaws = map[string]flaw{
	"lets two in":     {caughtBy: "TryLockTellsBusyFromFree", claim: func(c *locker.Claim) { c.Limit++ }},
	"ignores case":    {caughtBy: "KeysAreComparedExactly", claim: func(c *locker.Claim) { c.Key = strings.ToLower(c.Key) }},
	"cuts keys short": {caughtBy: "KeysAreComparedExactly", claim: func(c *locker.Claim) { c.Key = c.Key[:min(len(c.Key), 1000)] }},
	"repeats fences":  {caughtBy: "TryLockTellsBusyFromFree", answer: func(a *locker.Answer) { a.Fence = 1 }},
	"promises too much": {caughtBy: "HolderIsToldBeforeAnotherEnters", answer: func(a *locker.Answer) {
		a.Until = a.Until.Add(2 * time.Second)
	}},
}

type flawedStore struct {
	locker.Store
	flaw
}

func (s flawedStore) Open(ctx context.Context, cfg locker.SessionConfig) (locker.Session, error) {
	session, err := s.Store.Open(ctx, cfg)
	return flawedSession{session, s.flaw}, err
}

type flawedSession struct {
	locker.Session
	flaw
}

func changed[T any](v T, change func(*T)) T {
	if change != nil {
		change(&v)
	}
	return v
}

func (s flawedSession) Try(ctx context.Context, c locker.Claim) (locker.Answer, error) {
	answer, err := s.Session.Try(ctx, changed(c, s.claim))
	return changed(answer, s.answer), err
}

func (s flawedSession) Release(ctx context.Context, c locker.Claim) error {
	return s.Session.Release(ctx, changed(c, s.claim))
}

// The suite is meant to fail here, so it runs in a child process.
func TestSuiteCatchesABrokenStore(t *testing.T) {
	const flawVar = "LOCKERTEST_FLAW"
	if name := os.Getenv(flawVar); name != "" {
		lockertest.Run(t, func(*testing.T) locker.Store { return flawedStore{memlock.New(), flaws[name]} })
		return
	}
	suite := t.Name() + "/Store/"
	for name, f := range flaws {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			child := exec.CommandContext(t.Context(), os.Args[0], "-test.run", suite+f.caughtBy)
			child.Env = append(os.Environ(), flawVar+"="+name)
			out, err := child.CombinedOutput()
			assert.Error(t, err)
			assert.Contains(t, string(out), "--- FAIL: "+suite+f.caughtBy)
		})
	}
}
