package clitest

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/joblock/joblock/integration_test/servers"
)

// failsWith expects one line, and nothing from the command.
func (p *process) failsWith(code int, cause string) {
	p.t.Helper()
	assert.Regexp(p.t, `^joblock: .*(?i:`+cause+`).*\n$`, p.exits(code).stderr.String())
	assert.Empty(p.t, p.stdout.String())
}

func TestAWrongPasswordGetsOneLineFromEveryCommand(t *testing.T) {
	onEachStore(t, func(_ *testing.T, f *fleet) {
		f.run("true").exits(0) // ZooKeeper knows no password until a node has one
		for _, args := range [][]string{{"run", "job", "--", "echo", "ran"}, {"list"}, {"revoke", "job"}, {"check"}} {
			f.start(append([]string{"--store", f.with(password+"x", f.addr)}, args...)...).failsWith(exitBroken, "password|authenticated")
		}
	})
}

func TestAStoreThatIsDownIsBrokenEvenWhenSkipping(t *testing.T) {
	onEachStore(t, func(t *testing.T, f *fleet) {
		proxy := servers.NewProxy(t, f.addr)
		proxy.Refuse()
		f.run("echo ran", "--skip", "--store", f.with(password, proxy.Addr)).failsWith(exitBroken, "refused")
	})
}

func TestARunThatMayWaitWaitsForTheStoreToo(t *testing.T) {
	onEachStore(t, func(t *testing.T, f *fleet) {
		proxy := servers.NewProxy(t, f.addr)
		proxy.Refuse()
		url := f.with(password, proxy.Addr)
		for _, bounded := range []*process{f.run("echo ran", "--wait", "1s", "--store", url), f.run("echo ran", "-q", "--every", "1s", "--store", url)} {
			assert.Contains(t, bounded.exits(exitBroken).stderr.String(), "refused")
		}

		runs := []*process{f.run("echo ran", "--store", url), f.run("echo ran", "--wait", "5m", "--store", url)}
		for _, run := range runs {
			run.stderr.await(t, "waiting for the store")
		}
		proxy.Heal()
		for _, run := range runs {
			assert.Equal(t, "ran\n", run.exits(0).stdout.String())
		}
	})
}

func TestARunDoesNotWaitOnAMistakeInItsURL(t *testing.T) {
	f := newFleet(t, redisStore)
	credentials := ":" + password + "@"
	for url, cause := range map[string]string{
		"redis://" + credentials + redisServer.Addr + "/99":          "out of range",
		"redis+cluster://" + credentials + redisServer.Addr:          "cluster support disabled",
		mysqlStore(t).with(password, mysqlServer.Addr) + "?tls=true": "TLS",
		"rediss://" + mysqlServer.Addr:                               "TLS",
	} {
		f.run("echo ran", "--store", url).failsWith(exitBroken, cause)
	}
}

func TestRunGivesHelpWhenItIsMeant(t *testing.T) {
	f := newFleet(t, redisStore)
	for _, line := range []string{"run -h", "run job --help", "run -h job -- echo ran", "help run"} {
		assert.Contains(t, f.start(strings.Fields(line)...).exits(0).stdout.String(), "Usage:", line)
	}
}

func TestAMistakeOnTheCommandLineGetsOneLine(t *testing.T) {
	f := newFleet(t, redisStore)
	for line, cause := range map[string]string{
		"rum job":                               "did you mean run",
		"URL list":                              "goes after --store",
		"check URL":                             "usage: joblock check",
		"revoke":                                "usage: joblock revoke KEY",
		"list -store=URL":                       "unknown flag -s",
		"list --stor=URL":                       "unknown flag --stor",
		"list --store:URL":                      "malformed",
		"list --store":                          "needs a value",
		"list --store=":                         "empty",
		"list --store xURL":                     "unknown scheme",
		"list --store URL&nmespace=x":           "nmespace",
		"list --store URL&ca=gone.pem":          "gone.pem",
		"run job echo ran":                      "then --",
		"run job echo -e ran":                   "then --",
		"run job mysqldump -h db app":           "then --",
		"run URL -- echo ran":                   "goes after --store",
		"revoke URL":                            "goes after --store",
		"list URL":                              "goes after --store",
		"run URL job -- echo ran":               "one key",
		"run --wait URL job -- echo ran":        "--wait takes a time",
		"run --limit 0 job -- echo ran":         "--limit must be",
		"run --ttl 10ms job -- echo ran":        "--ttl must be",
		"run --every 0 job -- echo ran":         "--every must be",
		"run -n -w 5 job -- echo ran":           "contradict",
		"run --every 1h --limit 2 k -- echo ok": "no --limit",
	} {
		f.start(strings.Fields(strings.ReplaceAll(line, "URL", f.with(password, f.addr)))...).failsWith(exitUsage, cause)
	}
	f.start("run", "", "--", "echo", "ran").failsWith(exitUsage, "invalid key")
	f.startCommand(f.command("env", "JOBLOCK_STORE=", "joblock", "list")).failsWith(exitUsage, "set JOBLOCK_STORE")
}

func TestACommandThatCannotStartGetsAShellsStatusAndSpendsNoPeriod(t *testing.T) {
	f := newFleet(t, redisStore)
	f.write("script", "echo ran")
	f.start("run", "--every", "366d", "job", "--", "./missing").failsWith(127, "not found")
	f.start("run", "--every", "366d", "job", "--", "./script").failsWith(126, "#!")
	assert.Equal(t, "ran\n", f.run("echo ran", "--every", "366d").exits(0).stdout.String())
}
