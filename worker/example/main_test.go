package main

import (
	"io"
	"os"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMain(m *testing.M) {
	if os.Getenv(replicaVariable) != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

func TestEveryDemoIsRightOnTheEmbeddedRedis(t *testing.T) {
	var out strings.Builder
	require.NoError(t, demonstrate(t.Context(), &out, ""), "%s", &out)
	for _, want := range []string{"Singleton: 1 at a time", "10000 of 10000", "50 different, 0 repeated", "1 2 3! 3 4 5 6, balance 150", "killed mid-job; run by replica"} {
		assert.Contains(t, out.String(), want)
	}
	for line := range strings.Lines(out.String()) {
		assert.LessOrEqual(t, utf8.RuneCountInString(line), 80, line)
	}
}

func TestBadStoreIsRefusedWithoutItsPassword(t *testing.T) {
	err := demonstrate(t.Context(), io.Discard, "postgres://me:hunter2@127.0.0.1/db")
	require.ErrorContains(t, err, "redis")
	assert.NotContains(t, err.Error(), "hunter2")
}

func TestWrongRunsAreFailures(t *testing.T) {
	assert.Error(t, tally{final: 49, distinct: 50}.check(50))
	assert.Error(t, tally{final: 50, distinct: 49}.check(50))

	assert.Error(t, ledger{applied: []int{1, 2, 4, 5, 6, 3}}.check())

	at := func(second int64) time.Time { return time.Unix(second, 0) }
	f := failover{first: at(10), period: 2 * time.Second, spans: []span{
		{row: 0, label: '1', start: at(10), end: at(12)},
		{row: 1, label: '1', start: at(11), end: at(13)},
		{row: 2, label: '3', start: at(14), end: at(15)},
	}}
	err := f.show(io.Discard)
	assert.ErrorContains(t, err, "tick 1 was run to its end 2 times")
	assert.ErrorContains(t, err, "tick 2 was run to its end 0 times")
	assert.ErrorContains(t, err, "2 replicas ran the job at a time")
}
