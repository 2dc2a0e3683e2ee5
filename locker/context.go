package locker

import (
	"context"
	"iter"
)

type leaseKey struct{}

func withLease(ctx context.Context, l *Lease) context.Context {
	return context.WithValue(ctx, leaseKey{}, l)
}

// FromContext returns the innermost lease under which ctx was made.
func FromContext(ctx context.Context) (*Lease, bool) {
	l, ok := ctx.Value(leaseKey{}).(*Lease)
	return l, ok
}

// LeaseFor returns the innermost lease on key under which ctx was made, for
// jobs that run under several locks.
func LeaseFor(ctx context.Context, key string) (*Lease, bool) {
	for l := range leasesIn(ctx) {
		if l.Key() == key {
			return l, true
		}
	}
	return nil, false
}

func (l *Locker) nested(ctx context.Context, key string) bool {
	for lease := range leasesIn(ctx) {
		if lease.locker == l && lease.Key() == key && lease.Err() == nil {
			return true
		}
	}
	return false
}

func leasesIn(ctx context.Context) iter.Seq[*Lease] {
	return func(yield func(*Lease) bool) {
		l, ok := FromContext(ctx)
		for ok && yield(l) {
			l, ok = FromContext(l.request.ctx)
		}
	}
}
