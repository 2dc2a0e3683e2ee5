// Package schedule runs cron jobs once per tick, however many replicas run the
// same schedule. There is no leader: each replica calls [locker.Locker.Once] at
// each tick, so runs of a job never overlap, and if the runner dies another
// replica runs that tick.
//
// The edges: a crash between a job's end and the writing of its mark repeats
// the tick; ticks that fall due during a long run or an outage are merged into
// the newest; and a tick that falls while no replica is up is run only within
// the time that [CatchUp] allows.
package schedule
