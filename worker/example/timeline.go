package main

import (
	"fmt"
	"io"
	"strings"
	"time"
)

const timelineWidth = 60

// A span is one run of a job, as its worker saw it.
type span struct {
	row        int
	label      rune
	start, end time.Time
	killed     bool
}

// drawTimeline prints a row for each worker, from origin and for length.
func drawTimeline(out io.Writer, name string, rows int, spans []span, origin time.Time, length time.Duration) {
	column := func(t time.Time) int { return min(max(int(t.Sub(origin)*timelineWidth/length), 0), timelineWidth-1) }
	for row := range rows {
		cells := []rune(strings.Repeat("·", timelineWidth))
		for _, s := range spans {
			if s.row != row {
				continue
			}
			first := column(s.start)
			for i := first; i < column(s.end); i++ {
				cells[i] = '█'
			}
			cells[first] = s.label
			if s.killed {
				for i := max(column(s.end), first+1); i < timelineWidth; i++ {
					cells[i] = ' '
				}
				copy(cells[max(column(s.end), first+1):], []rune("x killed"))
			}
		}
		fmt.Fprintf(out, "   %7s %d  %s\n", name, row+1, strings.TrimRight(string(cells), " "))
	}
	fmt.Fprintf(out, "%14s0%*.1f s\n", "", timelineWidth-3, length.Seconds())
}

// extent returns when the first span began, and how long until the last ended.
func extent(spans []span) (origin time.Time, length time.Duration) {
	for _, s := range spans {
		if origin.IsZero() || s.start.Before(origin) {
			origin = s.start
		}
	}
	for _, s := range spans {
		length = max(length, s.end.Sub(origin))
	}
	return origin, length
}

// mostAtOnce returns the largest number of spans that were open together.
func mostAtOnce(spans []span) (most int) {
	for _, s := range spans {
		open := 0
		for _, other := range spans {
			if !other.start.After(s.start) && other.end.After(s.start) {
				open++
			}
		}
		most = max(most, open)
	}
	return most
}
