// Package memlock is a [locker.Store] in memory, for unit tests. It keeps the
// promises of the real stores among the Lockers that share it, and excludes
// nothing in another process. It works inside a testing/synctest bubble.
package memlock

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/joblock/joblock/locker"
)

// A Store holds locks in memory. Open a Locker on it for each replica that a
// test pretends to have.
type Store struct {
	mu      sync.Mutex
	fence   int64
	lines   map[string][]*claim
	marks   map[string]time.Time
	records map[string]locker.Record
}

type claim struct {
	locker.Entry
	id      locker.ClaimID
	session *session
	expires time.Time
}

// New returns an empty Store.
func New() *Store {
	return &Store{lines: map[string][]*claim{}, marks: map[string]time.Time{}, records: map[string]locker.Record{}}
}

// Kind returns "memory".
func (s *Store) Kind() string { return "memory" }

// Open is for [locker.Open] to call.
func (s *Store) Open(_ context.Context, cfg locker.SessionConfig) (locker.Session, error) {
	if !cfg.ReadOnly {
		s.sweepRecords()
	}
	return &session{store: s, cfg: cfg}, nil
}

func (s *Store) sweepRecords() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, r := range s.records {
		if time.Now().After(r.KeepUntil) {
			delete(s.records, key)
			if time.Since(s.marks[key]) > locker.RecordLife {
				delete(s.marks, key)
			}
		}
	}
}

// updateLocked puts a key's line in place, less the claims that have run out, and
// admits those whose turn has come.
func (s *Store) updateLocked(key string, claims []*claim) []*claim {
	now := time.Now()
	claims = slices.DeleteFunc(claims, func(c *claim) bool { return !now.Before(c.expires) })
	var line locker.Line
	for _, c := range claims {
		if line.Add(c.Limit) && !c.Held {
			c.Held, c.Since = true, now
			c.session.cfg.Admit(c.id, c.Fence)
		}
	}
	s.lines[key] = claims
	if len(claims) == 0 {
		delete(s.lines, key)
	}
	return claims
}

type session struct {
	store *Store
	cfg   locker.SessionConfig
}

// findLocked returns the current line of the claim's key, and its index there or -1.
func (s *session) findLocked(want locker.Claim) ([]*claim, int) {
	claims := s.store.updateLocked(want.Key, s.store.lines[want.Key])
	return claims, slices.IndexFunc(claims, func(c *claim) bool { return c.session == s && c.id == want.ID })
}

func (s *session) term() locker.Term {
	return locker.Term{Until: time.Now().Add(s.cfg.TTL), TTL: s.cfg.TTL}
}

func (s *session) Try(_ context.Context, want locker.Claim) (locker.Answer, error) {
	s.store.mu.Lock()
	defer s.store.mu.Unlock()
	term := s.term()
	claims, i := s.findLocked(want)
	if i < 0 {
		s.store.fence++
		i = len(claims)
		claims = append(claims, &claim{id: want.ID, session: s, Entry: locker.Entry{
			Key: want.Key, Session: s.cfg.ID, Holder: s.cfg.Holder, Fence: s.store.fence, Limit: want.Limit,
		}})
	}
	c := claims[i]
	c.expires = term.Until
	claims = s.store.updateLocked(want.Key, claims)
	switch {
	case c.Held:
		return locker.Answer{Standing: locker.Held, Term: term, Fence: c.Fence}, nil
	case !want.Queue:
		s.store.updateLocked(want.Key, claims[:len(claims)-1])
		return locker.Answer{Standing: locker.Busy}, nil
	}
	soonest := slices.MinFunc(claims, func(a, b *claim) int { return a.expires.Compare(b.expires) })
	retry := max(time.Until(soonest.expires), time.Millisecond)
	return locker.Answer{Standing: locker.Waiting, Term: term, Fence: c.Fence, RetryAfter: retry}, nil
}

func (s *session) Renew(_ context.Context, claims []locker.Claim) (locker.Renewal, error) {
	s.store.mu.Lock()
	defer s.store.mu.Unlock()
	renewal := locker.Renewal{Term: s.term()}
	for _, want := range claims {
		found, i := s.findLocked(want)
		if i < 0 {
			renewal.Lost = append(renewal.Lost, want.ID)
			continue
		}
		found[i].expires, found[i].Label = renewal.Until, want.Label
		if found[i].Revoked {
			renewal.Revoked = append(renewal.Revoked, want.ID)
		}
	}
	return renewal, nil
}

func (s *session) Release(_ context.Context, want locker.Claim) error {
	s.store.mu.Lock()
	defer s.store.mu.Unlock()
	if claims, i := s.findLocked(want); i >= 0 {
		s.store.updateLocked(want.Key, slices.Delete(claims, i, i+1))
	}
	return nil
}

func (s *session) Mark(_ context.Context, key string, raiseTo time.Time) (mark, now time.Time, err error) {
	s.store.mu.Lock()
	defer s.store.mu.Unlock()
	if raiseTo.After(s.store.marks[key]) {
		s.store.marks[key] = raiseTo
	}
	return s.store.marks[key], time.Now(), nil
}

func (s *session) SwapRecord(_ context.Context, r locker.Record) (locker.Record, error) {
	s.store.mu.Lock()
	defer s.store.mu.Unlock()
	if stored, exists := s.store.records[r.Key]; r.Version > 0 && (!exists || stored.Version+1 == r.Version) {
		s.store.records[r.Key] = r
	}
	return s.store.records[r.Key], nil
}

func (s *session) Records(_ context.Context, prefix string) (records []locker.Record, err error) {
	s.store.mu.Lock()
	defer s.store.mu.Unlock()
	for key, r := range s.store.records {
		if strings.HasPrefix(key, prefix) {
			records = append(records, r)
		}
	}
	return records, nil
}

func (s *session) List(_ context.Context, prefix string) ([]locker.Entry, error) {
	s.store.mu.Lock()
	defer s.store.mu.Unlock()
	var entries []locker.Entry
	for key, claims := range s.store.lines {
		if strings.HasPrefix(key, prefix) {
			for _, c := range s.store.updateLocked(key, claims) {
				entries = append(entries, c.Entry)
			}
		}
	}
	return entries, nil
}

func (s *session) Revoke(_ context.Context, key string) error {
	s.store.mu.Lock()
	defer s.store.mu.Unlock()
	for _, c := range s.store.updateLocked(key, s.store.lines[key]) {
		if c.Held {
			c.Revoked = true
			c.session.cfg.Recheck()
		}
	}
	return nil
}

func (s *session) Weaknesses(context.Context) ([]string, error) {
	return []string{"the locks are in this process's memory, and exclude no other process"}, nil
}

func (s *session) Close() error { return nil }
