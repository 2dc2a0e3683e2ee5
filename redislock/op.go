package redislock

import (
	"strconv"
	"time"

	"github.com/joblock/joblock/locker"
)

// An op is one operation of a batch.
type op struct {
	field     string
	order     string // "claim verb value"
	claim     string // the start of order, with the space
	section   section
	isRelease bool // it need not survive a failover
	result    result
}

// A section is where an op goes in a batch if it has its field to itself.
type section int

const (
	quickQueue section = iota
	quickTry
	quickRelease
	general
)

type result struct {
	code, number int64
	pause        time.Duration
	term         locker.Term
}

// What the script says of a claim. Any other number means that it is waiting,
// and is the milliseconds until a claim ahead may run out.
const (
	codeHeld = -1 - iota
	codeBusy
	codePaused
	codeLost
	codeRevoked
)

func (s *session) claimOp(c locker.Claim, in section, verb, value string) op {
	var digits [20]byte
	number := strconv.AppendUint(digits[:0], uint64(c.ID), 10)
	text := "k:" + c.Key + s.cfg.ID + "." + string(number) + " " + verb + " " + value // one allocation for all
	order := text[len("k:")+len(c.Key):]
	return op{field: text[:len("k:")+len(c.Key)], order: order, claim: order[:len(order)-len(verb)-len(value)-1], section: in}
}

// arrange returns the ops in the order that quick.lua wants, and the arguments
// for them, after room for the header. Ops on one field keep their order.
func arrange(ops []*op) (arranged []*op, args []any) {
	firsts := make(map[string]*op, len(ops))
	var ends [general + 1]int
	for _, o := range ops {
		if first := firsts[o.field]; first != nil {
			first.section, o.section = general, general
		} else {
			firsts[o.field] = o
		}
	}

	arranged, args = make([]*op, 0, len(ops)), make([]any, headerArgs+2*len(ops))
	numbers := map[string]int{}
	for in := range ends {
		for _, o := range ops {
			if o.section != section(in) {
				continue
			}
			i := headerArgs + len(arranged)
			arranged, args[i], args[i+len(ops)] = append(arranged, o), &o.field, &o.claim
			if o.section != general {
				continue
			}
			args[i+len(ops)] = &o.order
			if n, seen := numbers[o.field]; seen {
				args[i] = n
			} else {
				numbers[o.field] = len(arranged)
			}
		}
		ends[in] = len(arranged)
	}
	copy(args[headerArgs-general:], []any{ends[quickQueue], ends[quickTry], ends[quickRelease]})
	return arranged, args
}
