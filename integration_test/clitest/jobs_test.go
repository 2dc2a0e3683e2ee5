package clitest

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type listedJob struct {
	Key, Spec, Outcome, Holder string
	Missed                     int
	MissedReason               string `json:"missed_reason"`
}

func (f *fleet) jobs() (jobs []listedJob) {
	require.NoError(f.t, json.Unmarshal([]byte(f.start("jobs", "--json").exits(0).stdout.String()), &jobs))
	return jobs
}

func TestEachSpecOfAKeyHasItsOwnTicksAndShowsInJobs(t *testing.T) {
	onEachStore(t, func(t *testing.T, f *fleet) {
		assert.Empty(t, f.jobs())
		f.run("echo short >>runs", "--every", "1h", "--holder", "alice").exits(0)
		long := f.hold("echo in;"+idle, "--every", "366d", "--holder", "bob")
		yearly := f.run("echo $JOBLOCK_TICK >tick; exit 3", "--cron", "CRON_TZ=Asia/Tokyo 0 9 1 1 *", "--holder", "carol")
		yearly.stderr.await(t, "waiting for job")
		f.finish()
		long.exits(0)
		yearly.exits(3)
		assert.Regexp(t, `^\d{4}-01-01T00:00:00Z\n$`, f.read("tick"))
		assert.Contains(t, f.run("false", "--every", "366d").exits(0).stderr.String(), "already run")

		outcomes := map[string]string{}
		for _, job := range f.jobs() {
			outcomes[job.Spec] = job.Holder + " " + job.Outcome
		}
		assert.Equal(t, map[string]string{
			"@every 1h": "alice succeeded", "@every 8784h": "bob succeeded", "CRON_TZ=Asia/Tokyo 0 9 1 1 *": "carol failed",
		}, outcomes)
		assert.Regexp(t, `(?m)^KEY .* NEXT +NOTE\njob +- +"@every 1h" .* succeeded +alice `, f.start("jobs").exits(0).stdout.String())
	})
}

func TestFiringsBehindAHungRunLeaveWhenTheirPeriodsEndAndAreReported(t *testing.T) {
	f := newFleet(t, redisStore)
	hung := f.hold("echo in;"+idle, "--every", "2s")
	time.Sleep(2 * time.Second)
	for range 2 {
		f.run("echo ran", "--every", "2s").exits(exitBusy)
	}
	job := f.jobs()[0]
	assert.Equal(t, []string{"running", "an earlier run had not ended"}, []string{job.Outcome, job.MissedReason})
	f.finish()
	hung.exits(0)
}

func TestUnsupportedCronSpecIsNamed(t *testing.T) {
	f := newFleet(t, redisStore)
	stderr := f.run("true", "--cron", "0 0 * * 1#2").exits(exitUsage).stderr.String()
	assert.True(t, strings.Contains(stderr, "--cron") && strings.Contains(stderr, "nth weekday"), stderr)
}
