package asynqlock_test

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/joblock/joblock/middleware/asynqlock"
)

// printed returns the whole decoded value as the key.
func printed[T any](t testing.TB, payload string) (string, error) {
	return asynqlock.JSONKey(func(v T) string { return fmt.Sprint(v) })(t.Context(), asynq.NewTask("job", []byte(payload)))
}

type tenant struct {
	Tenant int `json:"tenant_id"`
}

type invoice struct {
	tenant
	Account string
	Hidden  string `json:"-"`
}

func TestPayloadNeedsOneOfTheStructsFields(t *testing.T) {
	for _, payload := range []string{`{"account_id": "a"}`, `{}`, `null`, `{"tenant": 7}`, `{"Hidden": "h"}`} {
		_, err := printed[invoice](t, payload)
		assert.ErrorContains(t, err, "none of the fields of asynqlock_test.invoice", payload)
		_, err = printed[*invoice](t, payload)
		assert.ErrorContains(t, err, "none of the fields", payload)
	}
	for _, payload := range []string{`{"tenant_id": 0, "other": 1}`, `{"ACCOUNT": ""}`, `{"account": null}`} {
		key, err := printed[invoice](t, payload)
		assert.NoError(t, err, payload)
		assert.Equal(t, "{{0}  }", key)
	}
}

func TestTypesWithoutFieldsOfTheirOwnNeedNone(t *testing.T) {
	_, err := printed[struct{}](t, `{"a": 1}`)
	assert.NoError(t, err)
	_, err = printed[time.Time](t, `"0001-01-01T00:00:00Z"`)
	assert.NoError(t, err)
	_, err = printed[map[string]string](t, `{}`)
	assert.NoError(t, err)
}

func TestLongIntegersKeepEveryDigit(t *testing.T) {
	key, err := printed[map[string]any](t, `{"id": 1234567890123456789, "n": 1000000, "in": [{"id": -9999999999999999999}], "pi": 3.14159265358979323846}`)
	require.NoError(t, err)
	assert.Equal(t, "map[id:1234567890123456789 in:[map[id:-9999999999999999999]] n:1e+06 pi:3.141592653589793]", key)

	key, err = printed[struct {
		ID    any
		Exact int64
		Text  json.Number
	}](t, `{"id": 9007199254740993, "exact": 9007199254740993, "text": 1}`)
	require.NoError(t, err)
	assert.Equal(t, "{9007199254740993 9007199254740993 1}", key)
}

func TestKeysOfExactNumbersAreThoseOfEncodingJSON(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		payload := fmt.Sprintf(`{"id": %d, "text": "12345678901234567890"}`, rapid.Int64Range(-1<<53, 1<<53).Draw(r, "id"))
		var plain any
		require.NoError(r, json.Unmarshal([]byte(payload), &plain))
		key, err := printed[any](t, payload)
		require.NoError(r, err)
		assert.Equal(r, fmt.Sprint(plain), key)
	})
}
