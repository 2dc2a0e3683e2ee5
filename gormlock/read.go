package gormlock

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"time"

	"github.com/joblock/joblock/locker"
)

// nearFront is how many claims a waiter reads ahead of it, beyond those that its limit
// allows. With more than that ahead it is far back, and looks only at the nearest.
const nearFront = 6

// aheadOfShared is how far a Shared waiter looks for an exclusive claim before it reads the whole line.
const aheadOfShared = 32

const (
	selectClaims = "SELECT lock_key,claim,fence,max_holders,revoked,TIMESTAMPDIFF(MICROSECOND," + clock + ",expires) " +
		"FROM %s WHERE %s AND max_holders>0 AND %s"
	byPrimaryKey = " FORCE INDEX (PRIMARY)"
	nearestAhead = "lock_key=%[1]s AND fence<=(SELECT fence FROM %[2]s WHERE lock_key=%[1]s AND claim=%[3]s) ORDER BY fence DESC LIMIT %[4]d"
)

// read adds to the snapshot the lines of those keys that it lacks.
func (c conn) read(ctx context.Context, lines snapshot, keys []string) error {
	keys = slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return lines.byKey[key].rows != nil })
	if len(keys) == 0 {
		return nil
	}
	return c.readWhere(ctx, lines, c.claims+byPrimaryKey, "lock_key IN ("+commaList(keys, literal)+")")
}

// readAhead adds the claim, and of a long line only the part just ahead of it. It adds
// nothing unless that part is all there is, or is enough to keep the claim waiting.
func (c conn) readAhead(ctx context.Context, lines snapshot, claim *claimState) error {
	most := claim.limit + nearFront + 1
	if claim.limit == locker.SharedLimit {
		most = aheadOfShared
	}
	part := newSnapshot(1)
	where := fmt.Sprintf(nearestAhead, literal(claim.key), c.claims, literal(claim.claim), most)
	if err := c.readWhere(ctx, part, c.claims+byPrimaryKey, where); err != nil {
		return err
	}
	rows := part.byKey[claim.key].rows
	if own, inLine := part.find(claim.rowID); inLine && (!own.held || len(rows) < most) {
		lines.add(claim.key, rows)
	}
	return nil
}

// readRows adds these rows alone, so the snapshot does not say which of them hold.
func (c conn) readRows(ctx context.Context, lines snapshot, ids []rowID) error {
	if len(ids) == 0 {
		return nil
	}
	from, where := c.selectByID(ids, forWriting)
	return c.readWhere(ctx, lines, from, where)
}

func (c conn) readWhere(ctx context.Context, lines snapshot, from, where string) error {
	byKey := map[string][]row{}
	err := c.each(ctx, fmt.Sprintf(selectClaims, from, c.server.onPrimary, where), func(rows *sql.Rows) error {
		var r row
		var micros int64
		err := rows.Scan(&r.key, &r.claim, &r.fence, &r.limit, &r.revoked, &micros)
		r.timeLeft = time.Duration(min(max(micros, 0), locker.MaxTTL.Microseconds())) * time.Microsecond // a date typed by hand can overflow
		byKey[r.key] = append(byKey[r.key], r)
		return err
	})
	for key, rows := range byKey {
		lines.add(key, rows)
	}
	return err
}
