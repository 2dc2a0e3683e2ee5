package chaos

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/joblock/joblock/locker"
)

func (d defect) wrap(store locker.Store) locker.Store {
	if d.session == nil {
		return store
	}
	return defectiveStore{store, d}
}

type defectiveStore struct {
	locker.Store
	defect defect
}

func (s defectiveStore) Open(ctx context.Context, cfg locker.SessionConfig) (locker.Session, error) {
	if s.defect.config != nil {
		s.defect.config(&cfg)
	}
	session, err := s.Store.Open(ctx, cfg)
	if err != nil {
		return nil, err
	}
	return s.defect.session(session), nil
}

// admitsTooMany lets one holder too many into a key.
type admitsTooMany struct {
	locker.Session
	key key
}

func (s admitsTooMany) Try(ctx context.Context, claim locker.Claim) (locker.Answer, error) {
	if claim.Key == s.key.String() {
		claim.Limit++
	}
	return s.Session.Try(ctx, claim)
}

// sharesAlways takes each claim on the mixed key for a shared one.
type sharesAlways struct{ locker.Session }

func (s sharesAlways) Try(ctx context.Context, claim locker.Claim) (locker.Answer, error) {
	if claim.Key == mixedKey.String() {
		claim.Limit = locker.SharedLimit
	}
	return s.Session.Try(ctx, claim)
}

// reversesFences gives out fences in reverse.
type reversesFences struct{ locker.Session }

func mirror(fence int64) int64 {
	if fence == 0 {
		return 0
	}
	return 1<<54 - fence
}

func (s reversesFences) Try(ctx context.Context, claim locker.Claim) (locker.Answer, error) {
	answer, err := s.Session.Try(ctx, claim)
	answer.Fence = mirror(answer.Fence)
	return answer, err
}

func (s reversesFences) Renew(ctx context.Context, claims []locker.Claim) (locker.Renewal, error) {
	claims = slices.Clone(claims)
	for i := range claims {
		claims[i].Fence = mirror(claims[i].Fence)
	}
	return s.Session.Renew(ctx, claims)
}

// overstatesTerm promises twice the time that it keeps a claim for.
type overstatesTerm struct{ locker.Session }

func (s overstatesTerm) Try(ctx context.Context, claim locker.Claim) (locker.Answer, error) {
	answer, err := s.Session.Try(ctx, claim)
	answer.Until = answer.Until.Add(answer.TTL)
	return answer, err
}

// shiftsMarks stores marks with an error.
type shiftsMarks struct {
	locker.Session
	by time.Duration
}

func (s shiftsMarks) Mark(ctx context.Context, key string, raiseTo time.Time) (mark, now time.Time, err error) {
	if !raiseTo.IsZero() {
		raiseTo = raiseTo.Add(s.by)
	}
	return s.Session.Mark(ctx, key, raiseTo)
}

// reportsOutageAsBusy says that a key is busy when it cannot tell.
type reportsOutageAsBusy struct{ locker.Session }

func (s reportsOutageAsBusy) Try(ctx context.Context, claim locker.Claim) (locker.Answer, error) {
	answer, err := s.Session.Try(ctx, claim)
	if err != nil && !claim.Queue {
		return locker.Answer{Standing: locker.Busy}, nil
	}
	return answer, err
}

// reportsOutageAsRefusal takes every error for one that waiting cannot mend.
type reportsOutageAsRefusal struct{ locker.Session }

func (s reportsOutageAsRefusal) Try(ctx context.Context, claim locker.Claim) (locker.Answer, error) {
	answer, err := s.Session.Try(ctx, claim)
	if err != nil {
		err = errors.Join(locker.ErrRefused, err)
	}
	return answer, err
}

// neverReconnects grants nothing once a lease has been renewed in vain.
type neverReconnects struct {
	locker.Session
	broken atomic.Bool
}

func (s *neverReconnects) Renew(ctx context.Context, claims []locker.Claim) (locker.Renewal, error) {
	renewal, err := s.Session.Renew(ctx, claims)
	if err != nil {
		s.broken.Store(true)
	}
	return renewal, err
}

func (s *neverReconnects) Try(ctx context.Context, claim locker.Claim) (locker.Answer, error) {
	if s.broken.Load() {
		return locker.Answer{}, errors.New("the connection is broken")
	}
	return s.Session.Try(ctx, claim)
}

// leaksGoroutines leaves its goroutines running.
type leaksGoroutines struct{ locker.Session }

func (leaksGoroutines) Close() error { return nil }

// leaksSocket opens a socket that it never closes.
type leaksSocket struct{ locker.Session }

func (s leaksSocket) Close() error {
	_, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	return errors.Join(err, s.Session.Close())
}
