package locker

import (
	"context"
	"fmt"
	"time"
)

var errReadOnly = fmt.Errorf("%w: the Locker was opened with ReadOnly", ErrRefused)

// A readOnlySession passes on only the calls that write nothing.
type readOnlySession struct {
	Session
	ttl time.Duration
}

func (readOnlySession) Try(context.Context, Claim) (Answer, error) { return Answer{}, errReadOnly }
func (readOnlySession) Release(context.Context, Claim) error       { return nil }
func (readOnlySession) Revoke(context.Context, string) error       { return errReadOnly }

func (s readOnlySession) Renew(context.Context, []Claim) (Renewal, error) {
	return Renewal{Term: Term{TTL: s.ttl}}, nil
}

func (readOnlySession) Mark(context.Context, string, time.Time) (mark, now time.Time, err error) {
	return mark, now, errReadOnly
}

func (s readOnlySession) SwapRecord(ctx context.Context, r Record) (Record, error) {
	if r.Version > 0 {
		return Record{}, errReadOnly
	}
	return s.Session.SwapRecord(ctx, r)
}
