package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/internal/timetable"
)

func tickAt(now time.Time, period time.Duration) time.Time {
	return periodAt(now, timetable.Every(period)).tick
}

func TestHostsWhoseClocksDifferAroundTheEdgeAgreeOnTheTick(t *testing.T) {
	edge := time.Date(2030, 1, 3, 0, 0, 0, 0, time.UTC) // a Thursday, like the epoch
	for _, period := range []time.Duration{time.Minute, time.Hour, 24 * time.Hour, 7 * 24 * time.Hour} {
		for skew := -10 * time.Second; skew <= 10*time.Second; skew += 500 * time.Millisecond {
			now := edge.Add(skew).In(time.FixedZone("", 5*3600+1800))
			assert.Equal(t, edge, tickAt(now, period).UTC())
			assert.Equal(t, edge.Add(period), tickAt(now.Add(period), period).UTC())
		}
	}
}

func TestNoMinuteOfACrontabIsNearAnEdge(t *testing.T) {
	for minute := range 60 {
		at := time.Date(2030, 1, 3, 7, minute, 0, 0, time.UTC)
		assert.Equal(t, tickAt(at.Add(-25*time.Second), time.Hour), tickAt(at.Add(25*time.Second), time.Hour))
	}
}

func TestCrontabLineHasItsOwnTickHoweverLateItStarts(t *testing.T) {
	spec, err := timetable.Parse("59 * * * *", time.UTC)
	require.NoError(t, err)
	tick := time.Date(2030, 1, 3, 7, 59, 0, 0, time.UTC)
	for _, late := range []time.Duration{-20 * time.Second, 0, 30 * time.Second, 2 * time.Minute, 59 * time.Minute} {
		p := periodAt(tick.Add(late), spec)
		assert.Equal(t, []time.Time{tick, tick.Add(time.Hour)}, []time.Time{p.tick.UTC(), p.end.UTC()}, late)
	}
}
