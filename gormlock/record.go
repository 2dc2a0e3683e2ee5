package gormlock

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"slices"
	"time"

	"github.com/joblock/joblock/internal/batch"
	"github.com/joblock/joblock/locker"
)

const (
	// The version is assigned last, since the other assignments test it.
	swapRecords = "INSERT INTO %s (lock_key,version,keep_until,data) VALUES %s ON DUPLICATE KEY UPDATE " +
		"data=IF(version+1=VALUES(version),VALUES(data),data),keep_until=IF(version+1=VALUES(version),VALUES(keep_until),keep_until)," +
		"version=IF(version+1=VALUES(version),VALUES(version),version)"
	selectRecords = "SELECT lock_key,version,keep_until,data FROM %s WHERE %s"
	recordsPage   = "lock_key>=%s AND lock_key<=%s ORDER BY lock_key LIMIT %d"

	ranOut        = "keep_until<" + clockMicros
	deleteRecords = "DELETE FROM %s WHERE %s AND lock_key IN (%s) AND " + ranOut
	deleteMarks   = "DELETE FROM %s WHERE %s AND lock_key IN (%s) AND tick<" + clockMicros + "-%d"
)

type recordCall = batch.Call[locker.Record, locker.Record]

func (s *session) SwapRecord(ctx context.Context, r locker.Record) (locker.Record, error) {
	return s.records.Do(ctx, r)
}

// sendRecords does not use the worker's connection, where a missing table would fail locks too.
func (s *session) sendRecords(ctx context.Context, calls []*recordCall) error {
	slices.SortStableFunc(calls, func(a, b *recordCall) int { return cmp.Compare(a.Req.Key, b.Req.Key) })
	writes := slices.DeleteFunc(slices.Clone(calls), func(call *recordCall) bool { return call.Req.Version == 0 })
	return s.maintenance.do(ctx, func(c conn) error {
		if len(writes) > 0 {
			values := commaList(writes, func(call *recordCall) string {
				r := call.Req
				return fmt.Sprintf("(%s,%s,%d,%s)", literal(r.Key), c.ifPrimary(fmt.Sprint(r.Version)), r.KeepUntil.UnixMicro(), literal(string(r.Data)))
			})
			if err := c.exec(ctx, fmt.Sprintf(swapRecords, c.jobs, values)); err != nil {
				return c.explainJobsTable(err)
			}
		}
		stored, err := c.readRecords(ctx, "lock_key IN ("+commaList(calls, func(call *recordCall) string { return literal(call.Req.Key) })+")")
		byKey := map[string]locker.Record{}
		for _, r := range stored {
			byKey[r.Key] = r
		}
		for _, call := range calls {
			call.Res = byKey[call.Req.Key]
		}
		return c.explainJobsTable(err)
	})
}

// Records takes the connection for one page at a time, so that renewals get their turn.
func (s *session) Records(ctx context.Context, prefix string) (records []locker.Record, err error) {
	for from := prefix; ; {
		var page []locker.Record
		ctx, cancel := context.WithTimeout(ctx, s.cfg.Timeout)
		err := s.maintenance.do(ctx, func(c conn) (err error) {
			page, err = c.readRecords(ctx, fmt.Sprintf(recordsPage, literal(from), literal(prefix+lastKey), listPage))
			if s.cfg.ReadOnly && serverError(err) == errNoTable { // no worker has created it yet
				return nil
			}
			return c.explainJobsTable(err)
		})
		cancel()
		records = append(records, page...)
		if err != nil || len(page) < listPage {
			return records, err
		}
		from = page[len(page)-1].Key + "\x00"
	}
}

func (c conn) readRecords(ctx context.Context, where string) (records []locker.Record, err error) {
	err = c.each(ctx, fmt.Sprintf(selectRecords, c.jobs, where), func(rows *sql.Rows) error {
		var r locker.Record
		var keepUntil int64
		err := rows.Scan(&r.Key, &r.Version, &keepUntil, &r.Data)
		r.KeepUntil = time.UnixMicro(keepUntil)
		records = append(records, r)
		return err
	})
	return records, err
}

func (t tables) explainJobsTable(err error) error {
	if number := serverError(err); number != errNoTable && number != errTableDenied {
		return err
	}
	return fmt.Errorf("%w: %w; scheduled jobs need SELECT, INSERT, UPDATE and DELETE on %s; to create it, run: %s",
		locker.ErrRefused, err, t.jobs, fmt.Sprintf(createJobs, t.jobs))
}

// sweepRecords deletes one page of those that have run out, and reports whether there may be more.
func (s *session) sweepRecords(ctx context.Context) (more bool) {
	ctx, cancel := context.WithTimeout(ctx, s.cfg.Timeout)
	defer cancel()
	_ = s.maintenance.do(ctx, func(c conn) error { // renewal reports a server's trouble
		records, err := c.readRecords(ctx, fmt.Sprint(ranOut, " LIMIT ", batch.MaxSize))
		if err == nil && len(records) > 0 {
			keys := commaList(records, func(r locker.Record) string { return literal(r.Key) })
			_ = c.exec(ctx, fmt.Sprintf(deleteMarks, c.marks, c.server.onPrimary, keys, locker.RecordLife.Microseconds())) // that right is optional
			err = c.exec(ctx, fmt.Sprintf(deleteRecords, c.jobs, c.server.onPrimary, keys))
		}
		more = err == nil && len(records) == batch.MaxSize
		if serverError(err) != 0 { // a Locker that schedules nothing needs no such table
			return nil
		}
		return err
	})
	return more
}
