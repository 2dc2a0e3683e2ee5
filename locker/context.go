package locker

import "context"

type leaseKey struct{}

func contextWithLease(ctx context.Context, l *Lease) context.Context {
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
	l, ok := FromContext(ctx)
	if ok && l.Key() != key {
		return LeaseFor(l.request.ctx, key)
	}
	return l, ok
}

// isNested reports whether ctx was made under a live lease of l's on key.
func (l *Locker) isNested(ctx context.Context, key string) bool {
	lease, ok := LeaseFor(ctx, key)
	return ok && (lease.locker == l && lease.Err() == nil || l.isNested(lease.request.ctx, key))
}
