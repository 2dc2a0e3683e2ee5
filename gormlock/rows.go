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

	"github.com/joblock/joblock/internal/line"
	"github.com/joblock/joblock/locker"
)

// idleRows is how long a key's own row outlives its latest join. It is far longer
// than a statement can run, or one that started earlier could give out a
// smaller fence.
const idleRows = time.Minute

// Times are UTC_TIMESTAMP, because NOW moves with the connection's time zone.
const (
	clock       = "UTC_TIMESTAMP(6)"
	clockMicros = "TIMESTAMPDIFF(MICROSECOND,'1970-01-01'," + clock + ")"
	insertRows  = "INSERT INTO %s (lock_key,claim,fence,max_holders,holder,since,expires) VALUES "

	// Each claim follows its key's own row. Writing that row locks it until
	// the commit, so claims become visible in the order of their fences, and
	// LAST_INSERT_ID carries the fence from the one row to the next.
	joinValues = "(%[1]s,'',LAST_INSERT_ID(" + clockMicros + "),0,''," + clock + ",%[5]s)," +
		"(%[1]s,%[2]s,LAST_INSERT_ID(),%[3]d,%[4]s," + clock + ",%[6]s)"
	joinUpdate = " ON DUPLICATE KEY UPDATE fence=IF(claim='',LAST_INSERT_ID(GREATEST(fence+1,VALUES(fence))),fence)," +
		"expires=GREATEST(expires,VALUES(expires))+INTERVAL 1 MICROSECOND" // so that each old row changes; see clerk.join

	buryValues = "(%s,%s,0,0,''," + clock + ",%s)"
	buryUpdate = " ON DUPLICATE KEY UPDATE max_holders=0,expires=VALUES(expires)"

	nameList = "JSON_TABLE('[%s]','$[*]' COLUMNS(k VARCHAR(2048) CHARACTER SET ascii PATH '$[0]'," +
		"c VARCHAR(80) CHARACTER SET ascii PATH '$[1]'))"
	forWriting = "%s"
	forLocking = "(SELECT k,c FROM %s j LIMIT 1000000)" // MySQL refuses FOR UPDATE on JSON_TABLE itself
	deleteRows = "DELETE %s FROM %s WHERE %s%s"
	ifExpired  = " AND expires<=" + clock
	updateRows = "UPDATE %s SET %s WHERE %s"

	selectLines = "SELECT lock_key,claim,fence,max_holders,revoked,TIMESTAMPDIFF(MICROSECOND," + clock + ",expires) " +
		"FROM %s FORCE INDEX (PRIMARY) WHERE lock_key IN (%s) AND max_holders>0"
)

// A name is the primary key of a row.
type name struct{ key, claim string }

func (a name) compare(b name) int {
	return cmp.Or(cmp.Compare(a.key, b.key), cmp.Compare(a.claim, b.claim))
}

// A row is a claim as it was read.
type row struct {
	name
	fence   int64
	limit   int
	revoked bool
	left    time.Duration // until it expires

	holder string // for List only
	since  int64  // likewise; microseconds since 1970
}

// A keyLine is the rows in line for one key, in order. It includes rows that
// have expired: a renewal may be about to commit, so only deletion removes one.
type keyLine struct {
	rows    []row
	holders int
}

func newLine(rows []row) keyLine {
	slices.SortFunc(rows, func(a, b row) int { return cmp.Compare(a.fence, b.fence) })
	return keyLine{rows: rows, holders: line.Holders(rows, func(r row) int { return r.limit })}
}

// A reading is some keys' lines, and the place of each claim in its own.
type reading struct {
	lines  map[string]keyLine
	places map[name]int
	sent   time.Time
}

func newReading(keys int) reading {
	return reading{lines: make(map[string]keyLine, keys), places: make(map[name]int, keys), sent: time.Now()}
}

// find returns the claim's row, if it is in line, and whether it is a holder.
func (r reading) find(n name) (found row, held, ok bool) {
	place, ok := r.places[n]
	if !ok {
		return row{}, false, false
	}
	l := r.lines[n.key]
	return l.rows[place], place < l.holders, true
}

// literal is how users' text enters a statement. Placeholders would cost two
// more round trips, unless the user's DSN happens to say otherwise.
func literal(text string) string { return "X'" + hexOf(text) + "'" }

func hexOf(text string) string { return hex.EncodeToString([]byte(text)) }

// joined is strings.Join of what text makes of each item.
func joined[T any](items []T, sep string, text func(T) string) string {
	var b strings.Builder
	for i, item := range items {
		if i > 0 {
			b.WriteString(sep)
		}
		b.WriteString(text(item))
	}
	return b.String()
}

// named returns the FROM and WHERE clauses that lock these rows, in order, and no
// others. A list of conditions would not do, even with FORCE INDEX: when it
// covers much of the table both servers scan that, and lock every row.
func (t tables) named(names []name, form string) (from, where string) {
	if len(names) == 1 {
		return t.claims, "lock_key=" + literal(names[0].key) + " AND claim=" + literal(names[0].claim)
	}
	slices.SortFunc(names, name.compare)
	list := joined(names, ",", func(n name) string { return `["` + hexOf(n.key) + `","` + hexOf(n.claim) + `"]` })
	return fmt.Sprintf(form, fmt.Sprintf(nameList, list)) + " `named rows` STRAIGHT_JOIN " + t.claims + " FORCE INDEX (PRIMARY)",
		"lock_key=UNHEX(k) AND claim=UNHEX(c)"
}

// after is a time on the server's clock. That stops at the start of a
// statement, which is never before the statement was sent.
func after(d time.Duration) string {
	return fmt.Sprintf(clock+"+INTERVAL %d MICROSECOND", d.Microseconds()+1)
}

// join puts claims in line, or extends those that are. They are sorted, as
// batches that lock rows in different orders deadlock.
func (c conn) join(ctx context.Context, tickets []*ticket, holder string, ttl time.Duration) (sql.Result, error) {
	slices.SortStableFunc(tickets, func(a, b *ticket) int { return cmp.Compare(a.key, b.key) })
	label, keyExpires, expires := literal(holder), after(ttl+idleRows), after(ttl)
	values := joined(tickets, ",", func(t *ticket) string {
		return fmt.Sprintf(joinValues, literal(t.key), literal(t.claim), t.limit, label, keyExpires, expires)
	})
	return c.write(ctx, fmt.Sprintf(insertRows, c.claims)+values+joinUpdate)
}

// bury takes claims out of line but keeps their rows, so that a join which is
// still on its way changes nothing.
func (c conn) bury(ctx context.Context, names []name) error {
	if len(names) == 0 {
		return nil
	}
	slices.SortFunc(names, name.compare)
	values := joined(names, ",", func(n name) string {
		return fmt.Sprintf(buryValues, literal(n.key), literal(n.claim), after(idleRows))
	})
	return c.exec(ctx, fmt.Sprintf(insertRows, c.claims)+values+buryUpdate)
}

func (c conn) delete(ctx context.Context, names []name, condition string) error {
	if len(names) == 0 {
		return nil
	}
	from, where := c.named(names, forWriting)
	return c.exec(ctx, fmt.Sprintf(deleteRows, c.claims, from, where, condition))
}

func (c conn) update(ctx context.Context, names []name, assignment string) error {
	if len(names) == 0 {
		return nil
	}
	from, where := c.named(names, forWriting)
	return c.exec(ctx, fmt.Sprintf(updateRows, from, assignment, where))
}

// read adds to r the lines of those keys that it lacks.
func (c conn) read(ctx context.Context, r reading, keys []string) error {
	keys = slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return r.lines[key].rows != nil })
	if len(keys) == 0 {
		return nil
	}
	err := c.each(ctx, fmt.Sprintf(selectLines, c.claims, joined(keys, ",", literal)), func(rows *sql.Rows) error {
		var found row
		var micros int64
		err := rows.Scan(&found.key, &found.claim, &found.fence, &found.limit, &found.revoked, &micros)
		found.left = time.Duration(min(max(micros, 0), locker.MaxTTL.Microseconds())) * time.Microsecond // a date typed by hand can overflow
		r.lines[found.key] = keyLine{rows: append(r.lines[found.key].rows, found)}
		return err
	})
	for key, l := range r.lines {
		r.lines[key] = newLine(l.rows)
		for place, found := range l.rows {
			r.places[found.name] = place
		}
	}
	return err
}

// names runs a query for the columns lock_key and claim.
func (c conn) names(ctx context.Context, query string) (names []name, err error) {
	err = c.each(ctx, query, func(rows *sql.Rows) error {
		var n name
		err := rows.Scan(&n.key, &n.claim)
		names = append(names, n)
		return err
	})
	return names, err
}
