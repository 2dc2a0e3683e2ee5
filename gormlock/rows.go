package gormlock

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"time"
)

// idleRowLife is how long a key's own row outlives its latest claim. It is far longer
// than a statement can run, or one that started earlier could give out a
// smaller fence.
const idleRowLife = time.Minute

// Times are UTC_TIMESTAMP, because NOW moves with the connection's time zone.
const (
	clock       = "UTC_TIMESTAMP(6)"
	clockMicros = "TIMESTAMPDIFF(MICROSECOND,'1970-01-01'," + clock + ")"
	insertRows  = "INSERT INTO %s (lock_key,claim,fence,max_holders,holder,since,expires) VALUES "

	// Each claim follows its key's own row. Writing that row locks it until
	// the commit, so claims become visible in the order of their fences, and
	// LAST_INSERT_ID carries the fence from the one row to the next.
	insertValues = "(%[1]s,'',LAST_INSERT_ID(%[7]s),0,''," + clock + ",%[5]s)," +
		"(%[1]s,%[2]s,LAST_INSERT_ID(),%[3]d,%[4]s," + clock + ",%[6]s)"
	insertUpdate = " ON DUPLICATE KEY UPDATE fence=IF(claim='',LAST_INSERT_ID(GREATEST(fence+1,VALUES(fence))),fence)," +
		"expires=GREATEST(expires,VALUES(expires))+INTERVAL 1 MICROSECOND" // so that each old row changes; see batchWorker.insert

	tombstoneValues = "(%s,%s,0,0,''," + clock + ",%s)"
	tombstoneUpdate = " ON DUPLICATE KEY UPDATE max_holders=0,expires=VALUES(expires)"

	idList = "JSON_TABLE('[%s]','$[*]' COLUMNS(k VARCHAR(2048) CHARACTER SET ascii PATH '$[0]'," +
		"c VARCHAR(80) CHARACTER SET ascii PATH '$[1]'))"
	forWriting   = "%s"
	forLocking   = "(SELECT k,c FROM %s j LIMIT 1000000)" // MySQL refuses FOR UPDATE on JSON_TABLE itself
	deleteRows   = "DELETE %s FROM %s WHERE %s AND %s%s"
	ifFenceBelow = " AND fence<%d"
	ifExpired    = " AND expires<=" + clock
	updateRows   = "UPDATE %s SET %s WHERE %s AND %s"
)

// literal is how users' text enters a statement. Placeholders would cost two
// more round trips, unless the user's DSN happens to say otherwise.
func literal(text string) string { return "X'" + hexOf(text) + "'" }

func hexOf(text string) string { return hex.EncodeToString([]byte(text)) }

func commaList[T any](items []T, text func(T) string) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = text(item)
	}
	return strings.Join(texts, ",")
}

// selectByID returns the FROM and WHERE clauses that lock these rows, in order, and no
// others. A list of conditions would not do, even with FORCE INDEX: when it
// covers much of the table both servers scan that, and lock every row.
func (t tables) selectByID(ids []rowID, form string) (from, where string) {
	if len(ids) == 1 {
		return t.claims, "lock_key=" + literal(ids[0].key) + " AND claim=" + literal(ids[0].claim)
	}
	slices.SortFunc(ids, rowID.compare)
	list := commaList(ids, func(id rowID) string { return `["` + hexOf(id.key) + `","` + hexOf(id.claim) + `"]` })
	return fmt.Sprintf(form, fmt.Sprintf(idList, list)) + " `named rows` STRAIGHT_JOIN " + t.claims + " FORCE INDEX (PRIMARY)",
		"lock_key=UNHEX(k) AND claim=UNHEX(c)"
}

// after is a time on the server's clock. That stops at the start of a
// statement, which is never before the statement was sent.
func after(d time.Duration) string {
	return fmt.Sprintf(clock+"+INTERVAL %d MICROSECOND", d.Microseconds()+1)
}

// insert puts claims in line, or extends those that are. They are sorted, as
// batches that lock rows in different orders deadlock.
func (c conn) insert(ctx context.Context, claims []*claimState, holder string, ttl time.Duration) (sql.Result, error) {
	slices.SortStableFunc(claims, func(a, b *claimState) int { return cmp.Compare(a.key, b.key) })
	label, keyExpires, expires := literal(holder), after(ttl+idleRowLife), after(ttl)
	leastFence := fmt.Sprintf("GREATEST(%s,%d)", clockMicros, c.epoch.firstFence)
	values := commaList(claims, func(claim *claimState) string {
		fence := leastFence
		if claim == claims[0] { // once is enough
			fence = c.ifPrimary(fence)
		}
		return fmt.Sprintf(insertValues, literal(claim.key), literal(claim.claim), claim.limit, label, keyExpires, expires, fence)
	})
	return c.write(ctx, fmt.Sprintf(insertRows, c.claims)+values+insertUpdate)
}

// tombstone takes claims out of line but keeps their rows, so that an INSERT which is
// still on its way changes nothing.
func (c conn) tombstone(ctx context.Context, ids []rowID) error {
	if len(ids) == 0 {
		return nil
	}
	slices.SortFunc(ids, rowID.compare)
	values := commaList(ids, func(id rowID) string {
		return fmt.Sprintf(tombstoneValues, literal(id.key), literal(id.claim), c.ifPrimary(after(idleRowLife)))
	})
	return c.exec(ctx, fmt.Sprintf(insertRows, c.claims)+values+tombstoneUpdate)
}

// rowIDs runs a query for the columns lock_key and claim.
func (c conn) rowIDs(ctx context.Context, query string) (ids []rowID, err error) {
	err = c.each(ctx, query, func(rows *sql.Rows) error {
		var id rowID
		err := rows.Scan(&id.key, &id.claim)
		ids = append(ids, id)
		return err
	})
	return ids, err
}

func (c conn) delete(ctx context.Context, ids []rowID, condition string) error {
	if len(ids) == 0 {
		return nil
	}
	from, where := c.selectByID(ids, forWriting)
	return c.exec(ctx, fmt.Sprintf(deleteRows, c.claims, from, c.server.onPrimary, where, condition))
}

func (c conn) update(ctx context.Context, ids []rowID, assignment string) error {
	if len(ids) == 0 {
		return nil
	}
	from, where := c.selectByID(ids, forWriting)
	return c.exec(ctx, fmt.Sprintf(updateRows, from, assignment, c.server.onPrimary, where))
}
