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
		"AND (max_holders>0 OR claim LIKE '%%" + labelSuffix + "') AND expires>" + clock + " ORDER BY lock_key,claim LIMIT %[5]d"
	selectSettings = "SELECT @@innodb_flush_log_at_trx_commit<>1, @@log_bin AND @@sync_binlog<>1, @@max_allowed_packet<8388608"
)

// List takes the connection for one page at a time, so that renewals get their turn.
func (s *session) List(ctx context.Context, prefix string) ([]locker.Entry, error) {
	lines, labels := map[string][]row{}, map[string]string{}
	last := literal(prefix + lastKey)
	from := rowID{key: prefix}
	for {
		page, err := s.listAfter(ctx, from, last)
		if s.cfg.ReadOnly && serverError(err) == errNoTable { // no worker has created it yet
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		for _, r := range page {
			if claim, isLabel := strings.CutSuffix(r.claim, labelSuffix); isLabel {
				labels[claim] = r.holder
			} else {
				lines[r.key] = append(lines[r.key], r)
			}
			from = r.rowID
		}
		if len(page) < listPage {
			break
		}
	}
	bounded, cancel := context.WithTimeout(ctx, s.cfg.Timeout)
	defer cancel()
	if err := s.maintenance.do(bounded, func(c conn) error { return c.dropDone(bounded, lines) }); err != nil {
		return nil, err
	}

	entries := make([]locker.Entry, 0, len(lines))
	for _, rows := range lines {
		for _, r := range newLine(rows).rows {
			session, _, _ := strings.Cut(r.claim, ".")
			entries = append(entries, locker.Entry{
				Key: r.key, Session: session, Holder: r.holder, Label: labels[r.claim], Fence: r.fence, Limit: r.limit,
				Since: time.UnixMicro(r.since), Held: r.held, Revoked: r.revoked,
			})
		}
	}
	return entries, nil
}

func (s *session) listAfter(ctx context.Context, from rowID, last string) (page []row, err error) {
	ctx, cancel := context.WithTimeout(ctx, s.cfg.Timeout)
	defer cancel()
	err = s.maintenance.do(ctx, func(c conn) error {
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
	return s.maintenance.do(ctx, func(c conn) error {
		lines := newSnapshot(1)
		if err := c.read(ctx, lines, []string{key}); err != nil {
			return err
		}
		live := map[string][]row{key: slices.DeleteFunc(lines.byKey[key].rows, func(r row) bool { return r.timeLeft <= 0 })}
		if err := c.dropDone(ctx, live); err != nil {
			return err
		}
		var holders []rowID
		for _, r := range newLine(live[key]).rows {
			if r.held {
				holders = append(holders, r.rowID)
			}
		}
		return c.update(ctx, holders, "revoked=1")
	})
}

func (s *session) Weaknesses(ctx context.Context) (found []string, err error) {
	var lazyLog, lazyBinlog, smallPackets, noWakeLocks bool
	err = s.maintenance.do(ctx, func(c conn) error {
		noWakeLocks = serverError(c.exec(ctx, fmt.Sprintf(awaitWakeLock, wakeLockName(s.cfg.ID), doneLockName(s.cfg.ID, 0)))) != 0
		return c.QueryRowContext(ctx, selectSettings).Scan(&lazyLog, &lazyBinlog, &smallPackets)
	})
	note := func(weak bool, what string) {
		if weak {
			found = append(found, what)
		}
	}
	note(lazyLog, "innodb_flush_log_at_trx_commit is not 1: a crash can forget a lease whose holder still runs")
	note(lazyBinlog, "sync_binlog is not 1: a crash can forget a lease whose holder still runs")
	note(smallPackets, "max_allowed_packet is under 8 MiB: many leases on long keys cannot be renewed")
	note(noWakeLocks, "GET_LOCK is not offered: waiters poll")
	return found, err
}
