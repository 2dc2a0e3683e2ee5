package schedule

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/robfig/cron/v3"
)

const (
	allHours = 1<<24 - 1
	// longestGap is above the eight years between the 29 Februaries around 2100.
	longestGap = 9 * 365 * 24 * time.Hour
)

// A calendar ticks at times of day in a zone. robfig/cron skips a time that the
// clocks jump over and fires twice at one that they repeat, so it is only asked
// about readings of the clock, as if in UTC, and the zone is applied here.
type calendar struct {
	readings *cron.SpecSchedule
	loc      *time.Location
	makesUp  bool // readings that the clocks jump over give one tick, at the jump
	repeats  bool // readings that the clocks repeat tick both times
}

func parseCalendar(fields []string, loc *time.Location) (*calendar, error) {
	parsed, err := cron.ParseStandard(strings.Join(fields, " "))
	if err != nil {
		return nil, fmt.Errorf("%w; the fields are minute 0-59, hour 0-23, day 1-31, month 1-12 and weekday 0-6 from Sunday", err)
	}
	for i, span := range []int{60, 24} {
		_, text, _ := strings.Cut(fields[min(i, len(fields)-1)], "/")
		if step, _ := strconv.Atoi(text); step > span {
			return nil, fmt.Errorf(`a step of %d is more than its field's %d values; for a longer period write "@every 90m" or the like`, step, span)
		}
	}
	readings, ok := parsed.(*cron.SpecSchedule)
	if !ok {
		return nil, fmt.Errorf("robfig/cron reads it as a %T", parsed)
	}
	readings.Location = time.UTC
	if readings.Minute == 0 || readings.Hour == 0 || readings.Next(time.Unix(0, 0)).IsZero() {
		return nil, errors.New("it never fires, as no date and time match it")
	}
	hourly := readings.Hour&allHours == allHours
	return &calendar{readings: readings, loc: loc, makesUp: !hourly, repeats: hourly || fields[0][0] == '*'}, nil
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
	// Next gives up after five years; parseCalendar has seen that there is a match.
	for after := time.Unix(from-1, 0).UTC(); ; after = after.AddDate(4, 0, 0) {
		if reading := c.readings.Next(after); !reading.IsZero() {
			return reading.Unix()
		}
	}
}
