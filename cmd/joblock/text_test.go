package main

import (
	"bytes"
	"encoding/json"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/locker"
)

func FuzzAnyKeyIsSafeOnATerminalAndRecoverable(f *testing.F) {
	for _, key := range []string{"plain", "é日本", "a b", "\x1b[2J", "a\tb\nc", "\x00\xff", "\u009b\u202e\x7f", "\U000e0001", `"quoted"`, `a\x00`} {
		f.Add(key)
	}
	f.Fuzz(func(t *testing.T, key string) {
		leases := []locker.Info{{Key: key, Holder: key}}
		var table, array bytes.Buffer
		require.NoError(t, writeTable(&table, leases))
		require.NoError(t, writeJSON(&array, leases))
		all := table.String() + array.String() + oneLine(key)
		assert.True(t, utf8.ValidString(all))
		assert.Equal(t, "\n\n\n", strings.Map(func(r rune) rune {
			if strconv.IsPrint(r) {
				return -1
			}
			return r
		}, all))

		if word := shown(key); word != key {
			unquoted, err := strconv.Unquote(word)
			require.NoError(t, err)
			assert.Equal(t, key, unquoted)
		}
		var rows []jsonLease
		require.NoError(t, json.Unmarshal(array.Bytes(), &rows))
		if rows[0].KeyBytes != nil {
			rows[0].Key = string(rows[0].KeyBytes)
		}
		assert.Equal(t, key, rows[0].Key)
	})
}

func TestDurationsAreTakenAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"0": 0, "30": 30 * time.Second, "0.5": 500 * time.Millisecond, "1h30m": 90 * time.Minute, "7d": 168 * time.Hour,
	} {
		var d duration
		require.NoError(t, d.Set(text))
		assert.Equal(t, want, time.Duration(d))
	}
	for _, text := range []string{"", "d", "-1s", "soon", "1e3", "999999d", "1h1d"} {
		assert.Error(t, new(duration).Set(text), text)
	}
}
