// Package asynqlock runs asynq tasks one at a time per key, across all workers.
//
// Tasks on a key do not run in the order in which they were enqueued, and a
// handler that ignores its context can outlive its lease.
package asynqlock
