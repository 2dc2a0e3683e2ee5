package asynqlock

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hibiken/asynq"

	"github.com/joblock/joblock/internal/timing"
	"github.com/joblock/joblock/middleware/asynqlock/internal/broker"
)

const (
	defaultHeartbeat = 10 * time.Second // as in asynq
	// heartbeatPerEntry makes the heartbeat slower with many entries, so that its load is bounded.
	heartbeatPerEntry = time.Millisecond
	publishBatch      = 500
)

// keepPublishing shows the entries in asynq's Inspector until the Scheduler stops. They are
// not withdrawn then, since other replicas may have them, and run out after two heartbeats.
func (s *Scheduler) keepPublishing() {
	seen := seenVersions{warned: map[string]bool{}, own: map[string]time.Time{}}
	for s.life.Err() == nil {
		s.mu.Lock()
		entries := slices.Collect(maps.Values(s.entries))
		s.mu.Unlock()
		least := time.Duration(len(entries)) * heartbeatPerEntry
		interval := max(cmp.Or(max(s.opts.HeartbeatInterval, 0), defaultHeartbeat), least)
		err := s.publish(s.life, entries, 2*interval)
		if err == nil {
			err = s.warnOfDisagreements(s.life, entries, 2*interval, seen)
		}
		if err != nil && s.life.Err() == nil {
			s.log.printf(asynq.WarnLevel, "Scheduler could not write heartbeat data: %v", err)
		}
		timing.Sleep(s.life, least)
		select {
		case <-time.After(interval - least):
		case <-s.added:
		case <-s.life.Done():
		}
	}
}

func (s *Scheduler) publish(ctx context.Context, entries []*entry, showFor time.Duration) error {
	if _, err := s.database.refresh(ctx); err != nil {
		return err
	}
	for batch := range slices.Chunk(entries, publishBatch) {
		var shown []broker.Entry
		for _, e := range batch {
			if next, isRegistered := s.jobs.Next(e.name()); isRegistered {
				one := e.shown
				one.Next = next
				shown = append(shown, one)
			}
		}
		if err := broker.PublishEntries(ctx, s.redis, shown, showFor); err != nil {
			return err
		}
	}
	return nil
}

// seenVersions is what a replica remembers of its groups of entries.
type seenVersions struct {
	warned map[string]bool      // by group
	own    map[string]time.Time // when it last announced a group's version, which is then no other replica's
}

// warnOfDisagreements compares, among replicas, the entries that have one type, spec and queue.
// Equally many with other IDs are taken for the same ones; other counts are a list being changed.
func (s *Scheduler) warnOfDisagreements(ctx context.Context, entries []*entry, within time.Duration, seen seenVersions) error {
	groups := map[string][]*entry{}
	for _, e := range entries {
		groups[e.group] = append(groups[e.group], e)
	}
	own := map[string]string{}
	for group, members := range groups {
		ids := make([]string, len(members))
		for i, e := range members {
			ids[i] = e.id
		}
		slices.Sort(ids)
		own[group] = fmt.Sprintf("%d:%s", len(ids), shortHash("%q", ids))
		seen.own[group+own[group]] = time.Now()
	}
	maps.DeleteFunc(seen.own, func(_ string, at time.Time) bool { return time.Since(at) > 2*within })
	maps.DeleteFunc(seen.warned, func(group string, _ bool) bool { return groups[group] == nil })
	all, err := broker.ShareVersions(ctx, s.redis, own, within)
	for group, versions := range all {
		count := fmt.Sprint(len(groups[group]), ":")
		differs := slices.ContainsFunc(versions, func(v string) bool {
			return strings.HasPrefix(v, count) && seen.own[group+v].IsZero()
		})
		if e := groups[group][0]; differs && !seen.warned[group] {
			seen.warned[group] = true
			s.log.printf(asynq.WarnLevel, "Replicas seem to disagree on the entry of type %q at %q, so each enqueues its own task at every tick. "+
				"A random TaskID, or a time in the payload or options, does that; asynqlock.Named gives the entry one name", e.shown.Type, e.spec)
		}
	}
	return err
}

func shortHash(format string, args ...any) string {
	return fmt.Sprintf("%.12x", sha256.Sum256(fmt.Appendf(nil, format, args...)))
}
