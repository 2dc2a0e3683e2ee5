// Package asynqlock runs asynq tasks one at a time per key, across all workers,
// and enqueues periodic tasks once per tick, however many schedulers there are.
//
// Tasks on a key do not run in the order in which they were enqueued, and a
// handler that ignores its context can outlive its lease. asynq itself may run
// a task again after a crash or a timeout; the runs then do not overlap.
//
// [Singleton] and [PerKey] are middleware for any asynq server. On asynq's own,
// a task waits for its key in its slot, and the wait counts against its
// timeout. On a [Server] it steps aside instead, at no cost to its retries.
// [NewScheduler] and [NewPeriodicTaskManager] stand in for asynq's.
//
// Shut the server down first and close the Locker afterwards: Close cancels
// running handlers, and asynq counts that as their failure.
package asynqlock
