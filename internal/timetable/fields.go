package timetable

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// The places of the cron fields.
const (
	dayField     = 2
	weekdayField = 4
)

var (
	fieldNames   = []string{"minute", "hour", "day", "month", "weekday"}
	fieldSizes   = []int{60, 24, 31, 12, 7}
	weekdayNames = []string{"sun", "mon", "tue", "wed", "thu", "fri", "sat"}
)

// translate rewrites five cron fields as robfig/cron takes them, and refuses what it
// would misread or not explain. The last day of the month becomes the 31st, which always is one.
func translate(fields []string) (_ []string, lastDay bool, err error) {
	switch {
	case fields[0] == "@reboot":
		return nil, false, errors.New("@reboot has no ticks that replicas could agree on")
	case strings.HasPrefix(fields[0], "@"):
		return fields, false, nil
	case len(fields) != len(fieldNames):
		return nil, false, fmt.Errorf(`it has %d fields, and needs exactly 5 fields: minute, hour, day, month and weekday; a zone goes first, as CRON_TZ=Europe/Paris, and for seconds write "@every 30s" or the like`, len(fields))
	}
	fields = slices.Clone(fields)
	for i, field := range fields {
		items := strings.Split(field, ",")
		for k, item := range items {
			if i == dayField && strings.EqualFold(item, "L") {
				items[k], lastDay = "31", true
			} else if err := checkItem(i, item); err != nil {
				return nil, false, fmt.Errorf("%q in the %s field: %w", item, fieldNames[i], err)
			} else if i == weekdayField {
				items[k] = withSundayAsZero(item)
			}
		}
		fields[i] = strings.Join(items, ",")
	}
	return fields, lastDay, nil
}

func checkItem(field int, item string) error {
	span, stepText, _ := strings.Cut(strings.ToLower(item), "/")
	if step, _ := strconv.Atoi(stepText); step > fieldSizes[field] {
		return fmt.Errorf(`a step of %d is more than the field's %d values; for a longer period write "@every 90m", "@every 60d" or the like`, step, fieldSizes[field])
	}
	for word := range strings.SplitSeq(span, "-") {
		letters := strings.Trim(word, "0123456789")
		switch {
		case strings.Contains(word, "#"):
			return errors.New("#, for the nth weekday of the month, is not supported")
		case letters == "w" || letters == "lw":
			return errors.New("the letter W, for the nearest working day, is not supported")
		case letters == "l":
			return errors.New("the letter L is supported only by itself in the day field, for the last day of the month")
		case letters == "h" || strings.HasPrefix(letters, "h(") || strings.Contains(word, "~"):
			return errors.New("hashed and random times are not supported")
		case len(letters) > 3 && field > dayField:
			return errors.New("a name has three letters, such as Mon or Jan")
		}
	}
	return nil
}

// withSundayAsZero lists the days of an item that ends on Sunday as the week's last day.
// It leaves any other as it is.
func withSundayAsZero(item string) string {
	span, stepText, hasStep := strings.Cut(strings.ToLower(item), "/")
	fromText, toText, isRange := strings.Cut(span, "-")
	from, err := strconv.Atoi(fromText)
	if err != nil {
		from = slices.Index(weekdayNames, fromText)
	}
	step := 1
	if hasStep {
		step, _ = strconv.Atoi(stepText)
	}
	endsTheWeek := toText == "7" || toText == "sun" && from > 0 || !isRange && from == 7
	if !endsTheWeek || from < 0 || from > 7 || step < 1 {
		return item
	}
	var days []string
	for day := from; day <= 7; day += step {
		days = append(days, strconv.Itoa(day%7))
	}
	return strings.Join(days, ",")
}
