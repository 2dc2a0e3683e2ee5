package redislock

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/joblock/joblock/locker"
)

// A status is what the script says of a claim. line.lua has the same list.
type status int64

const (
	statusHeld status = iota + 1
	statusWaiting
	statusBusy
	statusPaused
	statusLost
	statusRevoked
)

// A result is the answer to one operation.
type result struct {
	status      status
	fenceOrMark int64
	retryAfter  time.Duration
	batch       *reply
}

// A reply is the server's answer to a batch.
type reply struct {
	serverState
	now       time.Time     // by the server's clock
	pause     time.Duration // what is left of it
	silentFor time.Duration
	sentinels int64 // that watched the primary when its replicas fell silent
	results   []result

	acks    int64
	term    locker.Term
	unacked error // why the batch's grants and renewals do not count
}

// parseReply reads what batch.lua returns, which lists no result for an uncontended operation.
func parseReply(value any, ops int, sent time.Time, ttl time.Duration) (*reply, error) {
	const header, perResult = 10, 4
	n, err := integers(value)
	if err != nil || len(n) < header || (len(n)-header)%perResult != 0 {
		return nil, errMalformed(value)
	}
	r := &reply{
		serverState: serverState{epoch: n[0], fence: n[1], acksNeeded: n[2], anonymous: n[3] == 1, silent: n[4] == 1},
		silentFor:   time.Duration(n[5]) * time.Millisecond, sentinels: n[6],
		pause: time.Duration(n[7]) * time.Millisecond, now: time.UnixMicro(n[8]),
		term: locker.Term{Until: sent.Add(ttl), TTL: ttl},
	}
	r.results = slices.Repeat([]result{{status: statusHeld, fenceOrMark: n[9], batch: r}}, ops)
	for listed := range slices.Chunk(n[header:], perResult) {
		if listed[0] < 1 || listed[0] > int64(ops) {
			return nil, errMalformed(value)
		}
		r.results[listed[0]-1] = result{status(listed[1]), listed[2], time.Duration(listed[3]) * time.Millisecond, r}
	}
	return r, nil
}

// integers reads a script's list of numbers. A server with a newer Lua than
// Redis's sends some as floats, which the older protocol turns into text.
func integers(value any) ([]int64, error) {
	items, isList := value.([]any)
	if !isList {
		return nil, errMalformed(value)
	}
	numbers := make([]int64, len(items))
	for i, item := range items {
		number, isInteger := item.(int64)
		if !isInteger {
			float, err := strconv.ParseFloat(fmt.Sprint(item), 64)
			if err != nil {
				return nil, errMalformed(value)
			}
			number = int64(float)
		}
		numbers[i] = number
	}
	return numbers, nil
}

func errMalformed(value any) error {
	return fmt.Errorf("%w: the script's reply is not what Redis would send: %.200q", locker.ErrRefused, fmt.Sprint(value))
}
