package timetable

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/robfig/cron/v3"
)

const (
	allHours  = 1<<24 - 1
	lateDays  = 0xf << 28 // the 28th to the 31st
	starField = 1 << 63   // robfig/cron's sign for a field that is *
)

// A calendar ticks at times of day in a zone. robfig/cron skips a time that the
// clocks jump over and fires twice at one that they repeat, so it is only asked
// about readings of the clock, as if in UTC, and the zone is applied here.
type calendar struct {
	readings *cron.SpecSchedule
	loc      *time.Location
	// With L, readings has all the late days of a month, and these are the days that the spec lists.
	listedDays uint64
	makesUp    bool // readings that the clocks jump over give one tick, at the jump
	repeats    bool // readings that the clocks repeat tick both times
}

func parseCalendar(fields []string, loc *time.Location) (*calendar, error) {
	translated, lastDay, err := translate(fields)
	if err != nil {
		return nil, err
	}
	parsed, err := cron.ParseStandard(strings.Join(translated, " "))
	if err != nil {
		return nil, fmt.Errorf("%w; the fields are minute 0-59, hour 0-23, day 1-31, month 1-12 and weekday 0-7 from Sunday", err)
	}
	readings, ok := parsed.(*cron.SpecSchedule)
	if !ok {
		return nil, fmt.Errorf("robfig/cron reads it as a %T", parsed)
	}
	readings.Location = time.UTC
	var listedDays uint64
	if lastDay {
		listedDays = readings.Dom
		readings.Dom |= lateDays
	}
	if readings.Minute == 0 || readings.Hour == 0 || readings.Next(time.Unix(0, 0)).IsZero() {
		return nil, errors.New("it never fires, as no date and time match it")
	}
	hourly := readings.Hour&allHours == allHours
	return &calendar{readings: readings, loc: loc, listedDays: listedDays, makesUp: !hourly, repeats: hourly || fields[0][0] == '*'}, nil
}

// next walks the spans in which the zone's offset is constant, in Unix seconds.
func (c *calendar) next(after time.Time) time.Time {
	for at := after.Unix() + 1; ; {
		offset := c.offset(at)
		from := at + offset
		start, end := time.Unix(at, 0).In(c.loc).ZoneBounds()
		if !start.IsZero() {
			change := start.Unix()
			left := change + c.offset(change-1) // the reading that the clocks were changed from
			switch {
			case left > from && !c.repeats:
				from = left
			case at == change && c.makesUp && c.match(left) < from:
				return start
			}
		}
		tick := c.match(from) - offset
		limit := end.Unix()
		if limit <= at { // on 31 December of a leap year, ZoneBounds can report an end that has passed
			limit = at + 24*60*60
		}
		if end.IsZero() || tick < limit {
			return time.Unix(tick, 0)
		}
		at = limit
	}
}

func (c *calendar) offset(at int64) int64 {
	_, offset := time.Unix(at, 0).In(c.loc).Zone()
	return int64(offset)
}

// match returns the first matching reading that is not before from.
func (c *calendar) match(from int64) int64 {
	for after := time.Unix(from-1, 0).UTC(); ; {
		reading := c.readings.Next(after)
		switch {
		case reading.IsZero(): // Next gives up after five years; parseCalendar has seen that there is a match
			after = after.AddDate(4, 0, 0)
		case c.isItsDay(reading):
			return reading.Unix()
		default:
			after = reading.Truncate(24 * time.Hour).Add(24*time.Hour - time.Second)
		}
	}
}

// isItsDay is false for a late day that matches only as a candidate for the month's last.
func (c *calendar) isItsDay(reading time.Time) bool {
	byWeekday := c.readings.Dow&starField == 0 && c.readings.Dow&(1<<reading.Weekday()) != 0
	return c.listedDays == 0 || c.listedDays&(1<<reading.Day()) != 0 || byWeekday || reading.AddDate(0, 0, 1).Day() == 1
}
