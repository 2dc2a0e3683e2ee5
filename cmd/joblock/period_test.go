package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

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
