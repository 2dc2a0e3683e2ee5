package gormlock

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/joblock/joblock/locker"
)

const (
	// A page is so many rows looked at, whether or not any has expired.
	selectPageEnd = "SELECT lock_key,claim FROM %s FORCE INDEX (PRIMARY) WHERE lock_key>%s ORDER BY lock_key LIMIT 500,1"
	// A key's own row stays while the key has any other.
	selectExpired = "SELECT lock_key,claim FROM %[1]s r FORCE INDEX (PRIMARY) WHERE lock_key>%[2]s AND lock_key<=%[3]s%[4]s" +
		" AND (claim<>'' OR (SELECT COUNT(*) FROM %[1]s o WHERE o.lock_key=r.lock_key)=1) LIMIT 1000"
	selectClock    = "SELECT CAST(" + clock + " AS CHAR)"
	expiredBy      = " AND expires<=CAST(CONVERT(%s USING ascii) AS DATETIME(6))"
	selectUnlocked = "SELECT lock_key,claim FROM %s WHERE %s" + skipLocked
)

// lastKey is a key that none comes after.
var lastKey = strings.Repeat("\xff", locker.MaxKeyLen)

// sweep deletes the rows of idle keys and of dead processes.
func (s *session) sweep(ctx context.Context) (pause time.Duration) {
	for done := ""; done != lastKey; {
		done = s.sweepAfter(ctx, done)
	}
	for more := true; more; {
		more = s.sweepRecords(ctx)
	}
	return idleRowLife/4 + rand.N(idleRowLife/2)
}

// sweepAfter returns the last key that it has dealt with. It takes the connection for
// one page only, and waits for no row, so that renewals get their turn.
func (s *session) sweepAfter(ctx context.Context, key string) (end string) {
	ctx, cancel := context.WithTimeout(ctx, s.cfg.Timeout)
	defer cancel()
	err := s.maintenance.do(ctx, func(c conn) error {
		if err := c.checkEpoch(ctx); err != nil {
			return err
		}
		if key == "" {
			if err := c.recordLeaseTime(ctx); err != nil {
				return err
			}
		}
		ends, err := c.rowIDs(ctx, fmt.Sprintf(selectPageEnd, c.claims, literal(key)))
		if err != nil {
			return err
		}
		end = lastKey
		if len(ends) > 0 {
			end = ends[0].key
		}
		return c.sweepRange(ctx, key, end)
	})
	if err != nil { // renewal reports a server's trouble
		return lastKey
	}
	return end
}

// sweepRange deletes claims first, and then the own rows of the keys that this
// has emptied. It goes by a time that it has read, not by the server's clock: a
// DELETE that arrives late must spare a key that has been claimed meanwhile.
func (c conn) sweepRange(ctx context.Context, after, upTo string) error {
	var now string
	if err := c.QueryRowContext(ctx, selectClock).Scan(&now); err != nil {
		return err
	}
	condition := fmt.Sprintf(expiredBy, literal(now))
	for range 2 {
		expired, err := c.rowIDs(ctx, fmt.Sprintf(selectExpired, c.claims, literal(after), literal(upTo), condition))
		if err != nil || len(expired) == 0 {
			return err
		}
		from, where := c.selectByID(expired, forLocking)
		free, err := c.rowIDs(ctx, fmt.Sprintf(selectUnlocked, from, where))
		if err != nil {
			return err
		}
		if err := c.delete(ctx, free, condition); err != nil {
			return err
		}
	}
	return nil
}
