// Package locker gives a key to one holder at a time, across processes, and
// cancels that holder's context before anyone else can have the key.
//
// It cannot stop a process that is frozen, or that ignores its context, from
// acting after its lease is gone, nor a store from losing its own data. For
// those days each lease has a [Lease.Fence], with which the guarded resource
// can refuse the older holder.
//
// A [Locker] keeps its leases in a [Store]: see the packages redislock,
// gormlock, zklock and memlock. Most programs need only [Open], [Locker.Do]
// and [Locker.Close].
//
// Three outcomes are never confused. [ErrBusy] means that someone holds the
// key, [ErrLost] that the caller held it and no longer does, and a store that
// does not answer yields neither.
package locker
