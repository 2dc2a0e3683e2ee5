// Package middleware wraps plain functions so that they run under a lock, on
// one worker at a time. A wrapped function is [locker.Locker.Do], with its
// promises and its edge: a job that ignores its context can outlive its lease.
package middleware

import (
	"context"

	"github.com/joblock/joblock/locker"
)

// Singleton returns fn, run under key. If the key cannot be had, fn is not
// called and the error says why.
func Singleton(l *locker.Locker, key string, fn func(context.Context) error, opts ...locker.LockOption) func(context.Context) error {
	return func(ctx context.Context) error {
		return l.Do(ctx, key, fn, opts...)
	}
}

// PerKey returns fn, run under the key of its argument, so that calls with
// different keys run side by side. If the key cannot be had, fn is not called
// and the error says why.
func PerKey[T any](l *locker.Locker, key func(T) string, fn func(context.Context, T) error, opts ...locker.LockOption) func(context.Context, T) error {
	return func(ctx context.Context, arg T) error {
		return l.Do(ctx, key(arg), func(ctx context.Context) error { return fn(ctx, arg) }, opts...)
	}
}

// PerKeys is [PerKey] for a job that needs several keys at once, as
// [locker.Locker.DoAll] takes them.
func PerKeys[T any](l *locker.Locker, keys func(T) []string, fn func(context.Context, T) error, opts ...locker.LockOption) func(context.Context, T) error {
	return func(ctx context.Context, arg T) error {
		return l.DoAll(ctx, keys(arg), func(ctx context.Context) error { return fn(ctx, arg) }, opts...)
	}
}
