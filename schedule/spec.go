package schedule

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

// A timetable returns the first tick after an instant. It depends on nothing
// else, so replicas agree on the ticks whenever they started.
type timetable interface {
	next(after time.Time) time.Time
}

// parse reads a spec, whose times of day are in loc unless it names a zone.
// The zone and @every are not left to robfig/cron, which panics on a zone with
// nothing after it and rounds intervals to whole seconds.
func parse(spec string, loc *time.Location) (timetable, *time.Location, error) {
	fields := strings.Fields(spec)
	if len(fields) > 0 {
		if label, zone, ok := strings.Cut(fields[0], "="); ok && (label == "CRON_TZ" || label == "TZ") {
			var err error
			if loc, err = loadZone(zone); err != nil {
				return nil, nil, err
			}
			fields = fields[1:]
		}
	}
	switch {
	case len(fields) == 0:
		return nil, nil, errors.New(`it gives no times; write five fields such as "30 2 * * *", or "@daily", or "@every 5m"`)
	case fields[0] == "@every":
		every, err := parseInterval(fields[1:])
		return every, loc, err
	case strings.Contains(fields[0], "="):
		return nil, nil, errors.New("only one setting may come before the times, and it must be CRON_TZ= or TZ=")
	}
	days, err := parseCalendar(fields, loc)
	return days, loc, err
}

func loadZone(name string) (*time.Location, error) {
	if name == "" || name == "Local" {
		return nil, errors.New("the time zone must be one that all replicas agree on, such as CRON_TZ=Europe/Paris")
	}
	loc, err := time.LoadLocation(name)
	if err != nil {
		return nil, fmt.Errorf(`%w (on a host without a time zone database, import _ "time/tzdata")`, err)
	}
	return loc, nil
}

// An interval ticks at each of its multiples since the Unix epoch.
type interval time.Duration

func parseInterval(fields []string) (interval, error) {
	if len(fields) != 1 {
		return 0, errors.New(`@every takes one duration, such as "90s" or "1h30m"`)
	}
	d, err := time.ParseDuration(fields[0])
	if err != nil {
		return 0, fmt.Errorf("%w; the units are ms, s, m and h", err)
	}
	if d <= 0 || d%time.Millisecond != 0 {
		return 0, errors.New("the interval must be a whole number of milliseconds, above zero")
	}
	return interval(d), nil
}

func (i interval) next(after time.Time) time.Time {
	step := time.Duration(i).Milliseconds()
	return time.UnixMilli((after.UnixMilli()/step + 1) * step)
}

// newest returns the last tick that is after since and not after now, if there
// is one. It bisects, since a stepped clock can put millions between the two.
func newest(t timetable, since, now time.Time) (time.Time, bool) {
	if epoch := time.Unix(0, 0); since.Before(epoch) {
		since = epoch
	}
	tick := t.next(since)
	if tick.After(now) {
		return time.Time{}, false
	}
	for bound := now; !t.next(tick).After(now); {
		middle := tick.Add(bound.Sub(tick) / 2)
		if later := t.next(middle); later.After(now) {
			bound = middle
		} else {
			tick = later
		}
	}
	return tick, true
}
