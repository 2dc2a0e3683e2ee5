package asynqlock_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"

	"github.com/hibiken/asynq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/locker/memlock"
	"github.com/joblock/joblock/middleware/asynqlock"
)

func lockerOn(t *testing.T, store locker.Store) *locker.Locker {
	l, err := locker.Open(t.Context(), store, locker.WithLogger(slog.New(slog.DiscardHandler)))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, l.Close()) })
	return l
}

// keyOfRun returns the key under which the handler ran, or "" if it did not.
func keyOfRun(t *testing.T, lock asynq.MiddlewareFunc, payload string) (key string, err error) {
	err = lock(asynq.HandlerFunc(func(ctx context.Context, _ *asynq.Task) error {
		lease, ok := locker.FromContext(ctx)
		require.True(t, ok)
		key = lease.Key()
		return nil
	})).ProcessTask(t.Context(), asynq.NewTask("bill", []byte(payload)))
	return key, err
}

var accountKey = asynqlock.JSONKey(func(p struct{ Account string }) string { return p.Account })

func TestHandlerRunsUnderTheKeyAsGiven(t *testing.T) {
	locks := lockerOn(t, memlock.New())
	for want, lock := range map[string]asynq.MiddlewareFunc{
		"bill":   asynqlock.Singleton(locks),
		"ledger": asynqlock.PerKey(locks, asynqlock.Key("ledger")),
		"a/ 7":   asynqlock.PerKey(locks, accountKey),
	} {
		key, err := keyOfRun(t, lock, `{"account": "a/ 7"}`)
		assert.NoError(t, err)
		assert.Equal(t, want, key)
	}
}

func TestTaskWithoutAKeyIsArchivedWithTheCause(t *testing.T) {
	locks, unknown := lockerOn(t, memlock.New()), errors.New("unknown tenant")
	for cause, c := range map[string]struct {
		key     asynqlock.KeyFunc
		payload string
	}{
		"unknown tenant":     {func(context.Context, *asynq.Task) (string, error) { return "k", unknown }, ""},
		"invalid character":  {accountKey, "not JSON"},
		"it has 0 bytes":     {accountKey, `{"account": ""}`},
		"none of the fields": {accountKey, `{"account_id": "a"}`},
		"it has 1025 bytes":  {asynqlock.Key(strings.Repeat("k", locker.MaxKeyLen+1)), ""},
	} {
		key, err := keyOfRun(t, asynqlock.PerKey(locks, c.key), c.payload)
		assert.Empty(t, key)
		assert.ErrorIs(t, err, asynq.SkipRetry)
		assert.ErrorContains(t, err, cause)
	}
}

func TestMistakeInTheMiddlewareLeavesTheTaskItsRetries(t *testing.T) {
	locks := lockerOn(t, memlock.New())
	for cause, lock := range map[string]asynq.MiddlewareFunc{
		"Locker is nil":  asynqlock.Singleton(nil),
		"KeyFunc is nil": asynqlock.PerKey(locks, nil),
		"Limit(0)":       asynqlock.Singleton(locks, locker.Limit(0)),
	} {
		key, err := keyOfRun(t, lock, "")
		assert.Empty(t, key)
		assert.ErrorContains(t, err, cause)
		assert.NotErrorIs(t, err, asynq.SkipRetry)
	}
}
