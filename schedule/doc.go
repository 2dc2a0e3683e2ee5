// Package schedule runs cron jobs once per tick, however many replicas run the
// same schedule. There is no leader: each replica calls [locker.Locker.Once] at
// each tick, so runs of a job never overlap, and if the runner dies another
// replica runs that tick.
//
// Every tick is either run or reported as missed: in the log, to the observer and in
// [locker.Locker.Jobs]. The edge: a crash just after a job's end repeats its tick.
package schedule
