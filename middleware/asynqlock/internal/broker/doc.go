// Package broker has all that depends on asynq's private parts: its Redis keys,
// the shape of its script calls, its message encoding and a few unexported
// fields. It keeps backlogs and sequences beside asynq's own data, in each
// queue's hash slot. Its tests fail if asynq changes any of those parts.
//
// A backlog is the tasks of one queue that wait for a key, oldest first. A
// sequence is the tasks of one queue that were enqueued in order on a key. The
// first task of either is its head, and the others are followers.
//
// Every script is safe to repeat, and to apply late.
package broker
