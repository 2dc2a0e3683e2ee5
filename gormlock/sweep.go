package gormlock

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"
)

const (
	sweepPage = 500
	// A key's own row stays while the key has any other.
	selectExpired = "SELECT lock_key,claim FROM %[1]s r WHERE lock_key>=%[2]s" + ifExpired +
		" AND (claim<>'' OR (SELECT COUNT(*) FROM %[1]s o WHERE o.lock_key=r.lock_key AND o.expires>" + clock + ")=0)" +
		" ORDER BY lock_key,claim LIMIT %[3]d"
)

// sweep deletes the rows of idle keys and of dead processes until the session
// ends. It starts at once, or short-lived processes would never do their share.
func (s *session) sweep() {
	for {
		for from, more := "", true; more; {
			from, more = s.sweepFrom(from)
		}
		select {
		case <-time.After(idleRows/4 + rand.N(idleRows/2)):
		case <-s.life.Done():
			return
		}
	}
}

// sweepFrom takes the lane for one page only, so that renewals get their turn.
func (s *session) sweepFrom(key string) (next string, more bool) {
	ctx, cancel := context.WithTimeout(s.life, s.cfg.Timeout)
	defer cancel()
	var names []name
	err := s.upkeep.do(ctx, func(c conn) (err error) {
		if names, err = c.names(ctx, fmt.Sprintf(selectExpired, c.claims, literal(key), sweepPage)); err != nil {
			return err
		}
		return c.delete(ctx, names, ifExpired)
	})
	if err != nil || len(names) < sweepPage { // renewal reports a server's trouble
		return "", false
	}
	return names[len(names)-1].key, true
}
