// Package asynqlock runs asynq tasks one at a time per key, across all workers,
// and enqueues periodic tasks once per tick, however many schedulers there are.
//
// A handler that ignores its context can outlive its lease. asynq itself may run
// a task again after a crash or a timeout; the runs then do not overlap.
//
// [Singleton], [PerKey] and [Collapse] are middleware for any asynq server. On a
// [Server], a task whose key is busy waits in Redis, at no cost to its slot, its
// timeout or its retries. On asynq's own, it waits in its slot.
// [Client.EnqueueInOrder] keeps a key's tasks in order, through failures too.
// [NewScheduler] and [NewPeriodicTaskManager] stand in for asynq's.
//
// Shut the server down first and close the Locker afterwards: Close cancels
// running handlers, and asynq counts that as their failure.
package asynqlock
