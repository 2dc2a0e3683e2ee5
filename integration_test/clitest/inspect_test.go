package clitest

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/servers"
)

func TestListShowsAnyKeySafelyInAFormThatRevokeTakes(t *testing.T) {
	onEachStore(t, func(t *testing.T, f *fleet) {
		const key, quoted = "odd\x1b[2J\n\xff", `"odd\x1b[2J\n\xff"`
		assert.Equal(t, "[]\n", f.start("list", "--json").exits(0).stdout.String())
		f.hold("echo in;" + idle)
		odd := f.start("run", "--ttl", "4s", "--holder", "a\ab", key, "--", "sh", "-c", "echo $JOBLOCK_FENCE;"+idle)
		odd.stdout.await(t, `\d\n`)
		f.run("true").stderr.await(t, "waiting for")

		assert.Regexp(t, `^KEY .*\njob .* 1 +1 +held +-\n\Q`+quoted+`\E +"a\\ab" .* 1 +0 +held +-\n$`, f.start("list").exits(0).stdout.String())
		var leases []struct {
			Key           []byte `json:"key_base64"`
			Holder, Fence string
		}
		require.NoError(t, json.Unmarshal([]byte(f.start("list", "od", "--json").exits(0).stdout.String()), &leases))
		require.Len(t, leases, 1)
		assert.Equal(t, []string{key, "a\ab", strings.TrimSpace(odd.stdout.String())}, []string{string(leases[0].Key), leases[0].Holder, leases[0].Fence})
		assert.Equal(t, "job\n:4\n", f.start("__complete", "revoke", "").exits(0).stdout.String())

		f.start("revoke", "--no-wait", "--quoted", quoted).exits(0)
		odd.exits(exitLost)
	})
}

func TestCheckTimesEachStepAndLeavesNothingHeld(t *testing.T) {
	onEachStore(t, func(t *testing.T, f *fleet) {
		p := f.start("check").exits(0)
		assert.Regexp(t, `^store +`+f.scheme+`://127.*\nlease time +10s\nconnect .* ms\ntake .* ms\nrenew .* ms\nrelease .* ms\n(warning|settings) `, p.stdout.String())
		assert.Empty(t, p.stderr.String())
		assert.Equal(t, "[]\n", f.start("list", "--json").exits(0).stdout.String())
	})
}

func TestCheckReportsAWeakSetting(t *testing.T) {
	f := newFleet(t, redisStore)
	server := servers.StartRedis(t, servers.RedisOptions{Args: []string{"--maxmemory", "64mb", "--maxmemory-policy", "allkeys-lru"}})
	p := f.start("check", "--store", "redis://"+server.Addr+"?disposable=true").exits(0)
	assert.Regexp(t, `warning .*allkeys-lru`, p.stdout.String())
}

func TestVersionHelpAndCompletionNeedNoStore(t *testing.T) {
	f := newFleet(t, redisStore)
	for args, want := range map[string]string{"--version": `^joblock version \S+ go1`, "run --help": "Examples:", "completion bash": "__complete"} {
		assert.Regexp(t, want, f.start(strings.Fields(args)...).exits(0).stdout.String())
	}
}

func TestListingAndCompletionWriteNothing(t *testing.T) {
	onEachStore(t, func(t *testing.T, f *fleet) {
		assert.Equal(t, "[]\n", f.start("list", "--json").exits(0).stdout.String())
		f.start("__complete", "revoke", "").exits(0)
		switch name := f.rest[strings.LastIndexAny(f.rest, "=/")+1:]; f.scheme {
		case "redis":
			assert.Zero(t, redisServer.Admin.Exists(t.Context(), "joblock:{"+name+"}").Val())
		case "mysql":
			var tables int
			require.NoError(t, mysqlServer.Admin.QueryRow("SELECT COUNT(*) FROM information_schema.tables WHERE table_schema = ?", name).Scan(&tables))
			assert.Zero(t, tables)
		default:
			conn, _, err := zk.Connect([]string{f.addr}, waitTimeout, zk.WithLogInfo(false))
			require.NoError(t, err)
			defer conn.Close()
			roots, _, err := conn.Children("/")
			require.NoError(t, err)
			assert.NotContains(t, roots, name)
		}
	})
}
