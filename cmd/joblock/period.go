package main

import "time"

// maxEarly is under a minute, so that no crontab line falls on a period's edge.
const maxEarly = 30 * time.Second

// tickAt returns the start of the period to which a run at now belongs.
//
// Periods are counted from the Unix epoch, and schedulers start jobs right on
// their edges, where a clock that is a little behind would see the period
// before. So a run that is slightly early belongs to the coming period.
func tickAt(now time.Time, period time.Duration) time.Time {
	at := now.Add(min(period/5, maxEarly)).UnixNano()
	return time.Unix(0, at-at%int64(period))
}
