package gormlock

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/joblock/joblock/locker"
)

const (
	listPage    = 5000
	selectAfter = "SELECT lock_key,claim,fence,max_holders,revoked,holder,TIMESTAMPDIFF(MICROSECOND,'1970-01-01',since) " +
		"FROM %[1]s FORCE INDEX (PRIMARY) WHERE (lock_key=%[2]s AND claim>%[3]s OR lock_key>%[2]s) AND lock_key<=%[4]s " +
		"AND max_holders>0 AND expires>" + clock + " ORDER BY lock_key,claim LIMIT %[5]d"
	selectSettings = "SELECT @@innodb_flush_log_at_trx_commit<>1, @@log_bin AND @@sync_binlog<>1, @@max_allowed_packet<8388608"
)

// List takes the lane for one page at a time, so that renewals get their turn.
func (s *session) List(ctx context.Context, prefix string) ([]locker.Entry, error) {
	lines := map[string][]row{}
	last := literal(prefix + lastKey)
	for from := (name{key: prefix}); ; {
		page, err := s.listAfter(ctx, from, last)
		if err != nil {
			return nil, err
		}
		for _, r := range page {
			lines[r.key], from = append(lines[r.key], r), r.name
		}
		if len(page) < listPage {
			break
		}
	}

	entries := make([]locker.Entry, 0, len(lines))
	for _, rows := range lines {
		l := newLine(rows)
		for place, r := range l.rows {
			session, _, _ := strings.Cut(r.claim, ".")
			entries = append(entries, locker.Entry{
				Key: r.key, Session: session, Holder: r.holder, Fence: r.fence, Limit: r.limit,
				Since: time.UnixMicro(r.since), Held: place < l.holders, Revoked: r.revoked,
			})
		}
	}
	return entries, nil
}

func (s *session) listAfter(ctx context.Context, from name, last string) (page []row, err error) {
	ctx, cancel := context.WithTimeout(ctx, s.cfg.Timeout)
	defer cancel()
	err = s.upkeep.do(ctx, func(c conn) error {
		page = page[:0]
		query := fmt.Sprintf(selectAfter, c.claims, literal(from.key), literal(from.claim), last, listPage)
		return c.each(ctx, query, func(rows *sql.Rows) error {
			var r row
			err := rows.Scan(&r.key, &r.claim, &r.fence, &r.limit, &r.revoked, &r.holder, &r.since)
			page = append(page, r)
			return err
		})
	})
	return page, err
}

func (s *session) Revoke(ctx context.Context, key string) error {
	return s.upkeep.do(ctx, func(c conn) error {
		reading := newReading(1)
		if err := c.read(ctx, reading, []string{key}); err != nil {
			return err
		}
		live := newLine(slices.DeleteFunc(reading.lines[key].rows, func(r row) bool { return r.left <= 0 }))
		var holders []name
		for _, r := range live.rows[:live.holders] {
			holders = append(holders, r.name)
		}
		return c.update(ctx, holders, "revoked=1")
	})
}

func (s *session) Weaknesses(ctx context.Context) (found []string, err error) {
	var lazyLog, lazyBinlog, smallPackets, noBells bool
	err = s.upkeep.do(ctx, func(c conn) error {
		noBells = serverError(c.exec(ctx, fmt.Sprintf(awaitBell, bellName(s.cfg.ID)))) != 0
		return c.QueryRowContext(ctx, selectSettings).Scan(&lazyLog, &lazyBinlog, &smallPackets)
	})
	if lazyLog {
		found = append(found, "innodb_flush_log_at_trx_commit is not 1: a crash can forget a lease whose holder still runs")
	}
	if lazyBinlog {
		found = append(found, "sync_binlog is not 1: a crash can forget a lease whose holder still runs")
	}
	if smallPackets {
		found = append(found, "max_allowed_packet is under 8 MiB: many leases on long keys cannot be renewed")
	}
	if noBells {
		found = append(found, "GET_LOCK is not offered: waiters poll")
	}
	return found, err
}
