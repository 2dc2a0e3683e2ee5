package timetable

import (
	"flag"
	"fmt"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/robfig/cron/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// check runs a property from a fixed seed, unless -rapid.seed gives another.
func check(t *testing.T, property func(*rapid.T)) {
	if flag.Lookup("rapid.seed").Value.String() == "0" {
		require.NoError(t, flag.Set("rapid.seed", "1"))
	}
	rapid.Check(t, property)
}

func ticksOf(t require.TestingT, spec string, loc *time.Location, after, until time.Time) []time.Time {
	times, err := Parse(spec, loc)
	require.NoError(t, err)
	var ticks []time.Time
	for tick := times.Next(after); !tick.After(until); tick = times.Next(tick) {
		require.True(t, tick.After(after), "%v does not follow %v", tick, after)
		ticks, after = append(ticks, tick.In(times.Location)), tick
	}
	return ticks
}

// clockChange draws an instant at which a zone's offset changes. The zones
// change at 02:00, at midnight, by half an hour and by two hours.
func clockChange(t *rapid.T, zones ...string) time.Time {
	zones = append(zones, "America/New_York", "Europe/Berlin", "Europe/Dublin", "America/Havana", "America/Santiago", "Antarctica/Troll")
	loc, err := time.LoadLocation(rapid.SampledFrom(zones).Draw(t, "zone"))
	require.NoError(t, err)
	year, month := rapid.IntRange(2020, 2045).Draw(t, "year"), rapid.SampledFrom([]time.Month{time.February, time.July}).Draw(t, "month")
	_, change := time.Date(year, month, 1, 0, 0, 0, 0, loc).ZoneBounds()
	return change
}

func TestDailyJobTicksOnceOnEachDayAroundAClockChange(t *testing.T) {
	check(t, func(t *rapid.T) {
		change := clockChange(t, "Australia/Lord_Howe")
		year, month, day := change.Date()
		minute := rapid.IntRange(0, 59).Draw(t, "minute")
		for hour := range 24 {
			ticks := ticksOf(t, fmt.Sprintf("%d %d * * *", minute, hour), change.Location(), change.Add(-96*time.Hour), change.Add(96*time.Hour))
			perDay := map[string]int{}
			for _, tick := range ticks {
				perDay[tick.Format(time.DateOnly)]++
				require.True(t, tick.Equal(change) || tick.Hour() == hour && tick.Minute() == minute, "tick at %v", tick)
			}
			for d := day - 2; d <= day+2; d++ {
				require.Equal(t, 1, perDay[time.Date(year, month, d, 0, 0, 0, 0, time.UTC).Format(time.DateOnly)], "%v", ticks)
			}
		}
	})
}

func TestFrequentJobKeepsItsPaceThroughAClockChange(t *testing.T) {
	paces := map[string]time.Duration{"@hourly": time.Hour, "17 * * * *": time.Hour, "30 0-23 * * *": time.Hour, "*/5 * * * *": 5 * time.Minute}
	check(t, func(t *rapid.T) {
		change := clockChange(t)
		from := change.Add(-time.Duration(rapid.Int64Range(0, int64(5*time.Hour)).Draw(t, "lead")))
		for spec, pace := range paces {
			ticks := ticksOf(t, spec, change.Location(), from, from.Add(10*time.Hour))
			require.Len(t, ticks, int(10*time.Hour/pace), spec)
			for i := range ticks[1:] {
				require.Equal(t, pace, ticks[i+1].Sub(ticks[i]), spec)
			}
		}
	})
}

func TestReplicasAgreeOnTicksWheneverTheyAsk(t *testing.T) {
	specs := []string{"30 2 * * *", "0,30 1,2 * * *", "*/20 0-3 * * *", "0 */2 * * *", "@daily", "@hourly", "@every 7m"}
	check(t, func(t *rapid.T) {
		change, spec := clockChange(t, "Australia/Lord_Howe"), rapid.SampledFrom(specs).Draw(t, "spec")
		from := change.Add(-50 * time.Hour)
		ticks := ticksOf(t, spec, change.Location(), from, change.Add(50*time.Hour))
		times, _ := Parse(spec, change.Location())
		for at := change.Add(-3 * time.Hour); at.Before(change.Add(3 * time.Hour)); at = at.Add(15 * time.Minute) {
			now := at.Add(time.Duration(rapid.IntRange(-1, 1).Draw(t, "nudge")))
			i := 0
			for !ticks[i].After(now) {
				i++
			}
			require.WithinDuration(t, ticks[i], times.Next(now), 0)
			last, _ := times.Newest(from, now)
			require.WithinDuration(t, ticks[i-1], last, 0)
		}
	})
}

func TestTicksAreThoseOfRobfigWhereClocksNeverChange(t *testing.T) {
	field := func(t *rapid.T, low, high int) string {
		n := rapid.IntRange(low, high).Draw(t, "n")
		return rapid.SampledFrom([]string{"*", fmt.Sprint(n), fmt.Sprintf("%d-%d", n, high), fmt.Sprintf("*/%d", max(n, 1))}).Draw(t, "field")
	}
	check(t, func(t *rapid.T) {
		spec := fmt.Sprintln("CRON_TZ=Asia/Kathmandu", field(t, 0, 59), field(t, 0, 23), field(t, 1, 28), field(t, 1, 12), field(t, 0, 6))
		now := time.Unix(rapid.Int64Range(1e9, 4e9).Draw(t, "now"), 0)
		theirs, err := cron.ParseStandard(spec)
		require.NoError(t, err)
		ours, err := Parse(spec, time.UTC)
		require.NoError(t, err)
		require.WithinDuration(t, theirs.Next(now), ours.Next(now), 0)
	})
}

func TestAnySpecIsRefusedOrTicks(t *testing.T) {
	words := []string{"CRON_TZ=UTC", "TZ=", "TZ=x", "@every", "@daily", "1s", "*", "*", "*", "?", ",", "-", "/", "*/0", "31", "2", "L", "7", "5-7/2", "\t", "\x00"}
	check(t, func(t *rapid.T) {
		spec := ""
		for _, word := range rapid.SliceOfN(rapid.SampledFrom(words), 0, 6).Draw(t, "words") {
			spec += word + " "
		}
		if times, err := Parse(spec, time.UTC); err == nil {
			now := time.Unix(2e9, 0)
			require.True(t, times.Next(now).After(now))
		}
	})
}

func TestTicksOfAwkwardSpecs(t *testing.T) {
	const ny = "CRON_TZ=America/New_York "
	for _, c := range []struct {
		spec, after string
		want        []string
	}{
		{ny + "30 2 * * *", "2027-03-13T12:00:00Z", []string{"2027-03-14T03:00:00-04:00", "2027-03-15T02:30:00-04:00"}},
		{ny + "30 1 * * *", "2027-11-06T12:00:00Z", []string{"2027-11-07T01:30:00-04:00", "2027-11-08T01:30:00-05:00"}},
		{ny + "*/30 1 * * *", "2027-11-07T05:15:00Z", []string{"2027-11-07T01:30:00-04:00", "2027-11-07T01:00:00-05:00"}},
		{ny + "0 12 * * *", "2040-12-30T20:00:00Z", []string{"2040-12-31T12:00:00-05:00", "2041-01-01T12:00:00-05:00"}},
		{ny + "0 0 29 2 *", "2096-03-01T00:00:00Z", []string{"2104-02-29T00:00:00-05:00"}},
		{"TZ=Pacific/Apia 0 9 * * *", "2011-12-29T20:00:00Z", []string{"2011-12-31T00:00:00+14:00", "2011-12-31T09:00:00+14:00"}},
		{" CRON_TZ=UTC\t@daily\n", "2027-01-01T00:00:00Z", []string{"2027-01-02T00:00:00Z"}},
		{"@every 1500ms", "2027-01-01T00:00:00.2Z", []string{"2027-01-01T00:00:01.5Z", "2027-01-01T00:00:03Z"}},
		{"47 6 * * 7", "2027-01-01T00:00:00Z", []string{"2027-01-03T06:47:00Z", "2027-01-10T06:47:00Z"}},
		{"0 0 * * Fri-Sun", "2027-01-01T00:00:00Z", []string{"2027-01-02T00:00:00Z", "2027-01-03T00:00:00Z", "2027-01-08T00:00:00Z"}},
		{"0 0 * * Mon-Sun", "2027-01-02T00:00:00Z", []string{"2027-01-03T00:00:00Z", "2027-01-04T00:00:00Z"}},
		{"0 0 * * 1-7/3", "2027-01-01T00:00:00Z", []string{"2027-01-03T00:00:00Z", "2027-01-04T00:00:00Z", "2027-01-07T00:00:00Z"}},
		{"0 0 * * sun-sun", "2027-01-01T00:00:00Z", []string{"2027-01-03T00:00:00Z", "2027-01-10T00:00:00Z"}},
		{"0 9 L * *", "2027-12-31T09:00:00Z", []string{"2028-01-31T09:00:00Z", "2028-02-29T09:00:00Z", "2028-03-31T09:00:00Z", "2028-04-30T09:00:00Z"}},
		{"0 0 L 2 *", "2027-01-01T00:00:00Z", []string{"2027-02-28T00:00:00Z", "2028-02-29T00:00:00Z"}},
		{"0 0 29,l * *", "2027-01-01T00:00:00Z", []string{"2027-01-29T00:00:00Z", "2027-01-31T00:00:00Z", "2027-02-28T00:00:00Z"}},
		{"0 0 L * fri", "2027-01-23T00:00:00Z", []string{"2027-01-29T00:00:00Z", "2027-01-31T00:00:00Z", "2027-02-05T00:00:00Z"}},
		{`CRON_TZ="Asia/Tokyo" 0 0 L * *`, "2027-01-01T00:00:00Z", []string{"2027-01-31T00:00:00+09:00"}},
		{"@every 3d", "2027-01-01T00:00:00Z", []string{"2027-01-02T00:00:00Z", "2027-01-05T00:00:00Z"}},
		{"@every 1d12h", "2027-01-01T00:00:00Z", []string{"2027-01-02T00:00:00Z", "2027-01-03T12:00:00Z"}},
		{"@every 250ms", "2027-01-01T00:00:00Z", []string{"2027-01-01T00:00:00.25Z"}},
		{"@every 168h", "2027-01-01T00:00:00Z", []string{"2027-01-07T00:00:00Z"}}, // a Thursday, as the epoch was
	} {
		after, err := time.Parse(time.RFC3339, c.after)
		require.NoError(t, err)
		until, err := time.Parse(time.RFC3339, c.want[len(c.want)-1])
		require.NoError(t, err)
		var got []string
		for _, tick := range ticksOf(t, c.spec, time.UTC, after, until) {
			got = append(got, tick.Format(time.RFC3339Nano))
		}
		assert.Equal(t, c.want, got, c.spec)
	}
}
