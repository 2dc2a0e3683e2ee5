package zklock

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func millis(t *rapid.T, label string, least, most time.Duration) time.Duration {
	return time.Duration(rapid.Int64Range(least.Milliseconds(), most.Milliseconds()).Draw(t, label)) * time.Millisecond
}

// The model is a follower that reports every half tick, and may be cut off as
// soon as it has acknowledged a heartbeat.
func TestLeaseNeverCountsFromLaterThanTheLeaderDoes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		tick := millis(t, "tick", 10*time.Millisecond, 2*time.Second)
		start := time.Unix(0, 0)
		var s sessionTerm
		s.noteHandshake(millis(t, "timeout", 2*tick, time.Minute), start)

		now, heard := start, start
		report := start.Add(millis(t, "first report", 0, tick/2))
		var unreported bool
		pass := func(d time.Duration) {
			for now = now.Add(d); !report.After(now); report = report.Add(tick / 2) {
				if unreported {
					heard, unreported = report, false
				}
			}
		}
		for range 30 {
			pass(millis(t, "pause", 0, 2*s.period()))
			sent := now
			pass(millis(t, "way there", 0, 200*time.Millisecond))
			unreported = true
			pass(millis(t, "way back", 0, 200*time.Millisecond))
			s.acknowledged(heartbeat{sent: sent, acked: now})
			require.False(t, s.from.After(heard), "counts from %v after the leader", s.from.Sub(heard))
		}
	})
}

// A Locker grants only while more than half the lease time is left.
func TestPunctualHeartbeatsKeepMoreThanHalfTheLease(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		now := time.Unix(0, 0)
		var s sessionTerm
		s.noteHandshake(millis(t, "timeout", time.Second, time.Hour), now)
		require.LessOrEqual(t, s.period(), s.granted/5)
		const roundTrip = 5 * time.Millisecond
		for range 500 {
			sent := now.Add(s.period())
			now = sent.Add(roundTrip)
			if age := now.Sub(s.from); age >= s.granted/2 {
				t.Fatalf("the lease is %v old", age)
			}
			s.acknowledged(heartbeat{sent: sent, acked: now})
		}
	})
}

func TestResumingASessionRenewsNothingAndCanOnlyShortenIt(t *testing.T) {
	start := time.Now()
	var s sessionTerm
	for i, timeout := range []time.Duration{10 * time.Second, 4 * time.Second, 20 * time.Second} {
		s.noteHandshake(timeout, start.Add(time.Duration(i)*time.Second))
	}
	assert.Equal(t, sessionTerm{granted: 4 * time.Second, from: start}, s)
}

func TestLateHeartbeatDoesNotReviveALapsedLease(t *testing.T) {
	start := time.Now()
	at := func(seconds int) time.Time { return start.Add(time.Duration(seconds) * time.Second) }
	var s sessionTerm
	assert.False(t, s.checkLapsed(start), "there is no session yet")
	s.noteHandshake(10*time.Second, start)
	s.acknowledged(heartbeat{sent: at(6), acked: at(7)})
	assert.False(t, s.checkLapsed(at(10)))
	assert.True(t, s.checkLapsed(at(11)))
	s.acknowledged(heartbeat{sent: at(9), acked: at(11)})
	assert.Equal(t, start, s.from)
}

func TestSessionThatLapsesDuringItsHandshakeIsDeadOnceItIsConnected(t *testing.T) {
	z := &zkSession{}
	z.noteHandshake(time.Minute, time.Now().Add(-90*time.Second))
	require.False(t, z.dead(), "it may yet reach the server, to close its session")
	z.connected = true
	assert.True(t, z.dead())
}
