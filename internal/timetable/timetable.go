// Package timetable reads cron specs, and says when they tick. That depends on nothing
// else, so replicas agree on the ticks whenever they started.
package timetable

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/joblock/joblock/internal/timing"
)

// A Spec is a calendar or an interval.
type Spec struct {
	Text     string // tidied, and with its zone unless that is UTC
	Location *time.Location
	calendar *calendar
	interval time.Duration // it ticks at each multiple since the Unix epoch
}

// Parse reads a spec, whose times of day are in loc unless it names a zone.
// The zone and @every are not left to robfig/cron, which panics on a zone with
// nothing after it and rounds intervals to whole seconds.
func Parse(text string, loc *time.Location) (spec Spec, err error) {
	fields := strings.Fields(text)
	if len(fields) > 0 {
		if label, zone, ok := strings.Cut(fields[0], "="); ok && (label == "CRON_TZ" || label == "TZ") {
			if loc, err = loadZone(strings.Trim(zone, `"'`)); err != nil {
				return spec, err
			}
			fields = fields[1:]
		}
	}
	spec = Spec{Text: strings.Join(fields, " "), Location: loc}
	switch {
	case len(fields) == 0:
		err = errors.New(`it gives no times; write five fields such as "30 2 * * *", or "@daily", or "@every 5m"`)
	case strings.ContainsAny(fields[0][:1], `"'`):
		err = errors.New("it is in quotes; leave them out")
	case fields[0] == "@every":
		spec.interval, err = parseInterval(fields[1:])
		spec.Text = Every(spec.interval).Text
	case strings.Contains(fields[0], "="):
		err = errors.New("only one setting may come before the times, and it must be CRON_TZ= or TZ=")
	default:
		spec.calendar, err = parseCalendar(fields, loc)
		if loc.String() != "UTC" && loc != time.Local {
			spec.Text = "CRON_TZ=" + loc.String() + " " + spec.Text
		}
	}
	return spec, err
}

// Every returns the spec that ticks at each multiple of d, which must be whole milliseconds.
func Every(d time.Duration) Spec {
	text := d.String()
	if d%time.Minute == 0 {
		text = strings.TrimSuffix(text, "0s")
	}
	if d%time.Hour == 0 {
		text = strings.TrimSuffix(text, "0m")
	}
	return Spec{Text: "@every " + text, Location: time.UTC, interval: d}
}

func loadZone(name string) (*time.Location, error) {
	if name == "" || name == "Local" {
		return nil, errors.New("the time zone must be one that all replicas agree on, such as CRON_TZ=Europe/Paris")
	}
	loc, err := time.LoadLocation(name)
	switch {
	case err == nil:
		return loc, nil
	case strings.ContainsAny(name, "+-") && !strings.Contains(name, "/"):
		return nil, fmt.Errorf("the time zone %q is an offset, whose sign programs read in opposite ways; name a place, such as Asia/Shanghai", name)
	}
	return nil, fmt.Errorf(`%w; write it as in Europe/Paris, and on a host without a time zone database, import _ "time/tzdata"`, err)
}

func parseInterval(fields []string) (time.Duration, error) {
	if len(fields) != 1 {
		return 0, errors.New(`@every takes one duration, such as "90s" or "1h30m"`)
	}
	d, err := timing.ParseDuration(fields[0])
	if err != nil {
		return 0, fmt.Errorf("%w; the units are ms, s, m, h and d", err)
	}
	if d <= 0 || d%time.Millisecond != 0 {
		return 0, errors.New("the interval must be a whole number of milliseconds, above zero")
	}
	return d, nil
}

// Next returns the first tick after an instant.
func (t Spec) Next(after time.Time) time.Time {
	if t.calendar != nil {
		return t.calendar.next(after)
	}
	step := t.interval.Milliseconds()
	return time.UnixMilli((after.UnixMilli()/step + 1) * step)
}

// Count returns how many ticks are after since and not after until.
func (t Spec) Count(since, until time.Time) (n int64) {
	if t.calendar == nil {
		step := t.interval.Milliseconds()
		return until.UnixMilli()/step - since.UnixMilli()/step
	}
	for tick := t.Next(since); !tick.After(until); tick = t.Next(tick) {
		n++
	}
	return n
}

// Newest returns the last tick that is after since and not after now, if there
// is one. It bisects, since a stepped clock can put millions between the two.
func (t Spec) Newest(since, now time.Time) (time.Time, bool) {
	if epoch := time.Unix(0, 0); since.Before(epoch) {
		since = epoch
	}
	tick := t.Next(since)
	if tick.After(now) {
		return time.Time{}, false
	}
	for bound := now; !t.Next(tick).After(now); {
		middle := tick.Add(bound.Sub(tick) / 2)
		if later := t.Next(middle); later.After(now) {
			bound = middle
		} else {
			tick = later
		}
	}
	return tick, true
}
