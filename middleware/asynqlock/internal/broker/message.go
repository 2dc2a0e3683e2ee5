package broker

import (
	"google.golang.org/protobuf/encoding/protowire"
)

// A message has the fields of asynq's TaskMessage that this package needs.
type message struct {
	maxRetry, retried      int64
	deadline, lastFailedAt int64 // Unix seconds, or 0
	lastError              string
}

// The numbers of those fields in asynq's protocol buffer.
const (
	fieldMaxRetry     = 5
	fieldRetried      = 6
	fieldLastError    = 7
	fieldDeadline     = 9
	fieldLastFailedAt = 11
)

// decodeMessage stops at the first field that is malformed.
func decodeMessage(encoded string) (m message) {
	numbers := map[protowire.Number]*int64{
		fieldMaxRetry: &m.maxRetry, fieldRetried: &m.retried, fieldDeadline: &m.deadline, fieldLastFailedAt: &m.lastFailedAt,
	}
	for rest := []byte(encoded); len(rest) > 0; {
		field, _, length := protowire.ConsumeField(rest)
		if length < 0 {
			break
		}
		value := rest[protowire.SizeTag(field):length]
		rest = rest[length:]
		if target, ok := numbers[field]; ok {
			number, _ := protowire.ConsumeVarint(value)
			*target = int64(number)
		} else if field == fieldLastError {
			m.lastError, _ = protowire.ConsumeString(value)
		}
	}
	return m
}
