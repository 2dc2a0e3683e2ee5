package gormlock

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/joblock/joblock/locker"
)

const (
	// labelSuffix makes the name of the row that has a claim's label.
	labelSuffix = "#"
	labelValues = "(%s,%s,0,0,%s," + clock + ",%s)"
	labelUpdate = " ON DUPLICATE KEY UPDATE expires=VALUES(expires)"
)

func (s *session) Renew(ctx context.Context, claims []locker.Claim) (renewal locker.Renewal, err error) {
	s.calls.Go(op{kind: opPing})
	err = s.maintenance.do(ctx, func(c conn) (err error) {
		renewal = locker.Renewal{Term: locker.Term{Until: time.Now().Add(s.cfg.TTL), TTL: s.cfg.TTL}}
		if len(claims) == 0 {
			return c.ping(ctx)
		}
		return s.renew(ctx, c, claims, &renewal)
	})
	return renewal, err
}

func (s *session) renew(ctx context.Context, c conn, claims []locker.Claim, renewal *locker.Renewal) error {
	if err := c.checkEpoch(ctx); err != nil {
		return err
	}
	claims = slices.DeleteFunc(slices.Clone(claims), func(claim locker.Claim) bool {
		isVoid := !claim.Held && claim.Fence < c.epoch.firstFence
		if isVoid {
			renewal.Lost = append(renewal.Lost, claim.ID)
		}
		return isVoid
	})
	if c.epoch.pause > 0 {
		if err := s.restore(ctx, c, claims, keysOf(claims)); err != nil {
			return err
		}
	}
	stuck, err := s.extend(ctx, c, claims)
	if err == nil {
		err = s.checkStandings(ctx, c, claims, stuck, renewal)
	}
	if err == nil && !c.locked.isChecking() {
		_ = s.writeLabels(ctx, c, claims) // no lease depends on it, and the next renewal tries again
	}
	return err
}

func keysOf(claims []locker.Claim) (keys []string) {
	for _, claim := range claims {
		keys = append(keys, claim.Key)
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// extend returns the rows that it had to leave out, because they are locked.
func (s *session) extend(ctx context.Context, c conn, claims []locker.Claim) (stuck map[rowID]bool, err error) {
	keys := keysOf(claims)
	if stuck, err = c.stuckRows(ctx, keys); err != nil {
		return nil, err
	}
	var rows []rowID
	for _, claim := range claims {
		rows = append(rows, s.rowOf(claim))
	}
	if slices.ContainsFunc(rows, func(id rowID) bool { return stuck[id] }) {
		c.locked.startChecking()
	}
	for _, key := range keys { // a key's own row must outlast its claims
		rows = append(rows, rowID{key: key})
	}
	rows = slices.DeleteFunc(rows, func(id rowID) bool { return stuck[id] })
	// Without GREATEST, a renewal that arrives late would shorten a lease.
	return stuck, c.update(ctx, rows, "expires=GREATEST(expires,"+after(s.cfg.TTL)+")")
}

// checkStandings finds the claims that are gone, and the waiters that have missed a
// wake-up. It reads the whole line only for an exclusive holder and for a waiter near
// the front, since a long line has few of those.
func (s *session) checkStandings(ctx context.Context, c conn, claims []locker.Claim, stuck map[rowID]bool, renewal *locker.Renewal) error {
	var wholeLines []locker.Claim
	var single []rowID
	watched := map[locker.ClaimID]rowID{}
	for _, claim := range claims {
		ahead, isFarBack := s.farBack.get(claim.ID)
		switch {
		case claim.Held && claim.Limit > 1:
			single = append(single, s.rowOf(claim))
		case !claim.Held && isFarBack:
			single, watched[claim.ID] = append(single, s.rowOf(claim), ahead), ahead
		default:
			wholeLines = append(wholeLines, claim)
		}
	}
	lines, rows := newSnapshot(len(wholeLines)), newSnapshot(len(single))
	if err := c.read(ctx, lines, keysOf(wholeLines)); err != nil {
		return err
	}
	if err := c.readRows(ctx, rows, single); err != nil {
		return err
	}

	for _, claim := range claims {
		found, inWholeLine := lines.find(s.rowOf(claim))
		inLine := inWholeLine
		if !inWholeLine {
			found, inLine = rows.find(s.rowOf(claim))
		}
		// This happens if the key's own row is deleted by hand. A holder from before a
		// failover is not overtaken by the rows ahead of it, whose deletion was lost.
		overtaken := inWholeLine && claim.Held && !found.held && claim.Fence >= c.epoch.firstFence
		if _, followsHolder := s.justAhead.get(claim.ID); overtaken && followsHolder {
			overtaken = false
			c.deleteAhead(ctx, lines, found)
		}
		switch {
		case !inLine || found.fence != claim.Fence || overtaken:
			renewal.Lost = append(renewal.Lost, claim.ID)
		case stuck[found.rowID]:
			renewal.Missed = append(renewal.Missed, claim.ID)
		case found.revoked:
			renewal.Revoked = append(renewal.Revoked, claim.ID)
		}
		if id, isFarBack := watched[claim.ID]; isFarBack {
			ahead, _ := rows.find(id) // one that is gone has no time left
			s.refreshIfDue(claim.Key, ahead.timeLeft)
		} else if inWholeLine && !claim.Held && found.held {
			s.refreshSoon(claim.Key)
		} else if inWholeLine && !claim.Held {
			s.refreshIfDue(claim.Key, lines.byKey[claim.Key].soonestExpiry())
		}
	}
	return nil
}

// refreshIfDue has the key refreshed after this time, unless another renewal comes first.
func (s *session) refreshIfDue(key string, after time.Duration) {
	if after < locker.RenewalInterval(s.cfg.TTL) {
		time.AfterFunc(after, func() { s.refreshSoon(key) })
	}
}

func (s *session) writeLabels(ctx context.Context, c conn, claims []locker.Claim) error {
	claims = slices.DeleteFunc(slices.Clone(claims), func(claim locker.Claim) bool { return claim.Label == "" })
	if len(claims) == 0 {
		return nil
	}
	slices.SortFunc(claims, func(a, b locker.Claim) int { return s.rowOf(a).compare(s.rowOf(b)) })
	values := commaList(claims, func(claim locker.Claim) string {
		return fmt.Sprintf(labelValues, literal(claim.Key), literal(s.rowOf(claim).claim+labelSuffix), literal(claim.Label), c.ifPrimary(after(s.cfg.TTL)))
	})
	return c.exec(ctx, fmt.Sprintf(insertRows, c.claims)+values+labelUpdate)
}
