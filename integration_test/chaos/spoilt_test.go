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

func (d defect) spoil(store locker.Store) locker.Store {
	if d.session == nil {
		return store
	}
	return spoilt{store, d}
}

type spoilt struct {
	locker.Store
	defect defect
}

func (s spoilt) Open(ctx context.Context, cfg locker.SessionConfig) (locker.Session, error) {
	if s.defect.config != nil {
		s.defect.config(&cfg)
	}
	session, err := s.Store.Open(ctx, cfg)
	if err != nil {
		return nil, err
	}
	return s.defect.session(session), nil
}

// roomy lets one holder too many into a key.
type roomy struct {
	locker.Session
	key key
}

func (s roomy) Try(ctx context.Context, claim locker.Claim) (locker.Answer, error) {
	if claim.Key == s.key.String() {
		claim.Limit++
	}
	return s.Session.Try(ctx, claim)
}

// falling gives out fences in reverse.
type falling struct{ locker.Session }

func mirror(fence int64) int64 {
	if fence == 0 {
		return 0
	}
	return 1<<54 - fence
}

func (s falling) Try(ctx context.Context, claim locker.Claim) (locker.Answer, error) {
	answer, err := s.Session.Try(ctx, claim)
	answer.Fence = mirror(answer.Fence)
	return answer, err
}

func (s falling) Renew(ctx context.Context, claims []locker.Claim) (locker.Renewal, error) {
	claims = slices.Clone(claims)
	for i := range claims {
		claims[i].Fence = mirror(claims[i].Fence)
	}
	return s.Session.Renew(ctx, claims)
}

// boastful promises twice the time that it keeps a claim for.
type boastful struct{ locker.Session }

func (s boastful) Try(ctx context.Context, claim locker.Claim) (locker.Answer, error) {
	answer, err := s.Session.Try(ctx, claim)
	answer.Until = answer.Until.Add(answer.TTL)
	return answer, err
}

// misdating stores marks with an error.
type misdating struct {
	locker.Session
	by time.Duration
}

func (s misdating) Mark(ctx context.Context, key string, raiseTo time.Time) (mark, now time.Time, err error) {
	if !raiseTo.IsZero() {
		raiseTo = raiseTo.Add(s.by)
	}
	return s.Session.Mark(ctx, key, raiseTo)
}

// evasive says that a key is busy when it cannot tell.
type evasive struct{ locker.Session }

func (s evasive) Try(ctx context.Context, claim locker.Claim) (locker.Answer, error) {
	answer, err := s.Session.Try(ctx, claim)
	if err != nil && !claim.Queue {
		return locker.Answer{Standing: locker.Busy}, nil
	}
	return answer, err
}

// defeatist takes every error for one that waiting cannot mend.
type defeatist struct{ locker.Session }

func (s defeatist) Try(ctx context.Context, claim locker.Claim) (locker.Answer, error) {
	answer, err := s.Session.Try(ctx, claim)
	if err != nil {
		err = errors.Join(locker.ErrRefused, err)
	}
	return answer, err
}

// brittle grants nothing once a lease has been renewed in vain.
type brittle struct {
	locker.Session
	broken atomic.Bool
}

func (s *brittle) Renew(ctx context.Context, claims []locker.Claim) (locker.Renewal, error) {
	renewal, err := s.Session.Renew(ctx, claims)
	if err != nil {
		s.broken.Store(true)
	}
	return renewal, err
}

func (s *brittle) Try(ctx context.Context, claim locker.Claim) (locker.Answer, error) {
	if s.broken.Load() {
		return locker.Answer{}, errors.New("the connection is broken")
	}
	return s.Session.Try(ctx, claim)
}

// unclosed leaves its goroutines running.
type unclosed struct{ locker.Session }

func (unclosed) Close() error { return nil }

// careless opens a socket that it never closes.
type careless struct{ locker.Session }

func (s careless) Close() error {
	_, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	return errors.Join(err, s.Session.Close())
}
