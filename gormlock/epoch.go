package gormlock

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/joblock/joblock/locker"
)

// The rows of the empty key, which no user has, say which server the table was
// last used on, and the longest lease time in use.
const (
	selectEpoch = "SELECT MAX(IF(claim='server',holder,NULL)),COALESCE(MAX(IF(claim='server',fence,0)),0)," +
		"COALESCE(MAX(IF(claim='longest' AND expires>" + clock + ",fence,0)),0),%s FROM %s WHERE lock_key=''"
	serverValues = "('','server',%s,0,%s," + clock + ",'9999-01-01')"
	keepServer   = " ON DUPLICATE KEY UPDATE fence=fence"
	changeServer = " ON DUPLICATE KEY UPDATE holder=VALUES(holder),fence=GREATEST(fence,VALUES(fence)),since=VALUES(since)"
	raiseLongest = "('','longest',%s,0,''," + clock + ",%s) ON DUPLICATE KEY UPDATE " +
		"fence=IF(expires<" + clock + ",VALUES(fence),GREATEST(fence,VALUES(fence))),expires=IF(fence=VALUES(fence),VALUES(expires),expires)"

	restoreValues = "(%[1]s,'',%[3]s,0,''," + clock + ",%[6]s),(%[1]s,%[2]s,%[3]s,%[4]d,%[5]s," + clock + ",%[7]s)"
	restoreUpdate = " ON DUPLICATE KEY UPDATE fence=IF(claim='',GREATEST(fence,VALUES(fence)),fence)"
)

// An epoch is the time since the table came to its present server. A replica may
// have been promoted without the last commits, so an epoch begins with a pause in
// which nothing is granted, and running holders take their leases up again.
type epoch struct {
	server string
	// firstFence is the end of the pause by the server's clock, or 0 if there was none.
	// A claim with a lower fence has lost its place in line, unless it holds a lease.
	firstFence int64
	pause      time.Duration // what was left of it at the last look
}

// epochs is what a session's connections share.
type epochs struct {
	ttl    time.Duration
	logger *slog.Logger

	mu     sync.Mutex
	latest *epoch
}

func (e *epochs) known() *epoch {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.latest
}

func (e *epochs) learn(current *epoch) {
	e.mu.Lock()
	before := e.latest
	e.latest = current
	e.mu.Unlock()
	if current.pause > 0 && (before == nil || before.pause <= 0) {
		e.logger.Warn("joblock: the lock table is on another MySQL server, which may lack the last commits; new locks wait until running jobs have taken their leases up again",
			"server", current.server, "pause", current.pause)
	}
}

// checkEpoch comes before any use of the lines. Once a connection has seen the
// pause end, it costs nothing.
func (c conn) checkEpoch(ctx context.Context) error {
	if c.epoch != nil && c.epoch.pause <= 0 {
		return nil
	}
	if err := c.recordLeaseTime(ctx); err != nil {
		return err
	}
	for {
		var recorded sql.NullString
		var firstFence, longest, now int64
		known := c.epochs.known()
		query := fmt.Sprintf(selectEpoch, c.ifPrimary(clockMicros), c.claims)
		if err := c.QueryRowContext(ctx, query).Scan(&recorded, &firstFence, &longest, &now); err != nil {
			return err
		}
		var row string
		switch {
		case !recorded.Valid && known == nil: // the first use
			row = fmt.Sprintf(serverValues, c.ifPrimary("0"), literal(c.server.name)) + keepServer
		case recorded.String != c.server.name || known != nil && firstFence < known.firstFence:
			pause := max(locker.DefaultTTL, c.epochs.ttl).Microseconds()
			firstFence = now + max(pause, longest)
			if known != nil {
				firstFence = max(firstFence, known.firstFence)
			}
			row = fmt.Sprintf(serverValues, c.ifPrimary(fmt.Sprint(firstFence)), literal(c.server.name)) + changeServer
		default:
			c.epoch = &epoch{server: c.server.name, firstFence: firstFence, pause: time.Duration(firstFence-now) * time.Microsecond}
			c.epochs.learn(c.epoch)
			return nil
		}
		if err := c.exec(ctx, fmt.Sprintf(insertRows, c.claims)+row); err != nil {
			return err
		}
	}
}

// recordLeaseTime lengthens the pause after a failover, for this Locker's leases.
// The sweep repeats it, so it is forgotten some time after its last use.
func (c conn) recordLeaseTime(ctx context.Context) error {
	ttl := c.epochs.ttl
	if ttl <= locker.DefaultTTL {
		return nil
	}
	row := fmt.Sprintf(raiseLongest, c.ifPrimary(fmt.Sprint(ttl.Microseconds())), after(3*ttl+2*idleRowLife))
	return c.exec(ctx, fmt.Sprintf(insertRows, c.claims)+row)
}

// restore gives holders back the rows that the server lacks, unless a later
// claim has taken the key for itself.
func (s *session) restore(ctx context.Context, c conn, claims []locker.Claim, keys []string) error {
	lines := newSnapshot(len(keys))
	if err := c.read(ctx, lines, keys); err != nil {
		return err
	}
	missing := slices.DeleteFunc(slices.Clone(claims), func(claim locker.Claim) bool {
		_, inLine := lines.find(s.rowOf(claim))
		isPassed := slices.ContainsFunc(lines.byKey[claim.Key].rows, func(r row) bool { return r.fence > claim.Fence && r.limit == 1 })
		return !claim.Held || inLine || isPassed
	})
	if len(missing) == 0 {
		return nil
	}
	slices.SortFunc(missing, func(a, b locker.Claim) int { return s.rowOf(a).compare(s.rowOf(b)) })
	values := commaList(missing, func(claim locker.Claim) string {
		return fmt.Sprintf(restoreValues, literal(claim.Key), literal(s.rowOf(claim).claim), c.ifPrimary(fmt.Sprint(claim.Fence)),
			claim.Limit, literal(s.cfg.Holder), after(s.cfg.TTL+idleRowLife), after(s.cfg.TTL))
	})
	return c.exec(ctx, fmt.Sprintf(insertRows, c.claims)+values+restoreUpdate)
}
