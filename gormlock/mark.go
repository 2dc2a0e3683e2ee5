package gormlock

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"slices"
	"time"
)

const (
	raiseMarks = "INSERT INTO %s (lock_key,tick) VALUES %s ON DUPLICATE KEY UPDATE tick=GREATEST(tick,VALUES(tick))"
	// The empty key, which no user has, brings the clock.
	selectMarks = "SELECT lock_key,tick FROM %s WHERE lock_key IN (%s) UNION ALL SELECT '',%s"
)

// mark does and finishes calls of Mark.
func (c conn) mark(ctx context.Context, calls []*call) error {
	if len(calls) == 0 {
		return nil
	}
	slices.SortFunc(calls, func(a, b *call) int { return cmp.Compare(a.Req.Key, b.Req.Key) })
	raises := slices.DeleteFunc(slices.Clone(calls), func(m *call) bool { return m.Req.raiseTo.IsZero() })
	if len(raises) > 0 {
		values := commaList(raises, func(m *call) string {
			return fmt.Sprintf("(%s,%s)", literal(m.Req.Key), c.ifPrimary(fmt.Sprint(m.Req.raiseTo.UnixMicro())))
		})
		if err := c.exec(ctx, fmt.Sprintf(raiseMarks, c.marks, values)); err != nil {
			return err
		}
	}

	marks := map[string]time.Time{}
	keys := commaList(calls, func(m *call) string { return literal(m.Req.Key) })
	err := c.each(ctx, fmt.Sprintf(selectMarks, c.marks, keys, c.ifPrimary(clockMicros)), func(rows *sql.Rows) error {
		var key string
		var micros int64
		err := rows.Scan(&key, &micros)
		marks[key] = time.UnixMicro(micros)
		return err
	})
	if err != nil {
		return err
	}
	for _, m := range calls {
		m.Res.mark, m.Res.now = marks[m.Req.Key], marks[""]
		m.Finish(nil)
	}
	return nil
}
