package asynqlock

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"math/big"
	"reflect"

	"github.com/hibiken/asynq"
)

// JSONKey decodes the task's payload into a T, and takes the key from that.
//
// If T is a struct, a payload with none of its fields is an error, since all
// such tasks would get one key. Where T has an interface, as map[string]any does,
// a number is a float64 as usual, but a whole number beyond 2^53, which that
// would round, is a *big.Int.
func JSONKey[T any](key func(T) string) KeyFunc { return fromJSON(key) }

// JSONKeys is [JSONKey] for [PerKeys].
func JSONKeys[T any](keys func(T) []string) KeysFunc { return fromJSON(keys) }

func fromJSON[T, K any](key func(T) K) func(context.Context, *asynq.Task) (K, error) {
	needsAField := isStructWithFields(reflect.TypeFor[T]())
	return func(_ context.Context, task *asynq.Task) (none K, err error) {
		var value T
		if err := json.Unmarshal(task.Payload(), &value); err != nil {
			return none, fmt.Errorf("decode the payload as JSON: %w", err)
		}
		decoded := reflect.ValueOf(&value).Elem()
		if needsAField && (decoded.IsZero() || reflect.Indirect(decoded).IsZero()) && !hasFieldOf[T](task.Payload()) {
			return none, fmt.Errorf("the payload has none of the fields of %v", decoded.Type())
		}
		if hasLongNumber(task.Payload()) {
			var exact T
			decoder := json.NewDecoder(bytes.NewReader(task.Payload()))
			decoder.UseNumber()
			if err := decoder.Decode(&exact); err != nil {
				return none, fmt.Errorf("decode the payload as JSON: %w", err)
			}
			restoreIntegers(decoded, reflect.ValueOf(&exact).Elem())
		}
		return key(value), nil
	}
}

// isStructWithFields is false for a type that decodes itself, whose fields are unknown.
func isStructWithFields(t reflect.Type) bool {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t.Kind() == reflect.Struct && t.NumField() > 0 && !decodesItself(t)
}

func decodesItself(t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]())
}

// hasFieldOf lets encoding/json say whether each member of the payload is known,
// so that its rules for tags, case and embedding apply.
func hasFieldOf[T any](payload []byte) bool {
	var members map[string]json.RawMessage
	if json.Unmarshal(payload, &members) != nil { // T has decoded itself from text
		return true
	}
	for name := range members {
		probe, _ := json.Marshal(map[string]*int{name: nil}) // cannot fail
		strict := json.NewDecoder(bytes.NewReader(probe))
		strict.DisallowUnknownFields()
		refusesNull := json.Unmarshal(probe, new(T)) != nil
		if refusesNull || strict.Decode(new(T)) == nil {
			return true
		}
	}
	return false
}

// hasLongNumber is true of any payload with a whole number that a float64 would round.
func hasLongNumber(payload []byte) bool {
	for digits := range bytes.FieldsFuncSeq(payload, func(r rune) bool { return r < '0' || r > '9' }) {
		if len(digits) >= 16 {
			return true
		}
	}
	return false
}

// largestExact is the end of the range in which a float64 holds every whole number.
var largestExact = big.NewInt(1 << 53)

// restoreIntegers replaces each rounded number in v by its value in exact, which
// is the same payload decoded with json.Number.
func restoreIntegers(v, exact reflect.Value) {
	if !v.IsValid() || !exact.IsValid() || v.Type() != exact.Type() || decodesItself(v.Type()) {
		return
	}
	switch v.Kind() {
	case reflect.Interface:
		if v.Elem().Kind() != reflect.Float64 {
			restoreIntegers(v.Elem(), exact.Elem())
		} else if n, ok := new(big.Int).SetString(exact.Elem().String(), 10); ok && n.CmpAbs(largestExact) > 0 && v.CanSet() {
			v.Set(reflect.ValueOf(n))
		}
	case reflect.Pointer:
		restoreIntegers(v.Elem(), exact.Elem())
	case reflect.Struct:
		for i := range v.NumField() {
			if field := v.Type().Field(i); field.IsExported() || field.Anonymous {
				restoreIntegers(v.Field(i), exact.Field(i))
			}
		}
	case reflect.Slice, reflect.Array:
		for i := range min(v.Len(), exact.Len()) {
			restoreIntegers(v.Index(i), exact.Index(i))
		}
	case reflect.Map:
		for _, name := range v.MapKeys() {
			member := reflect.New(v.Type().Elem()).Elem() // a map's own values cannot be changed
			member.Set(v.MapIndex(name))
			restoreIntegers(member, exact.MapIndex(name))
			v.SetMapIndex(name, member)
		}
	}
}
