package clitest

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/joblock/joblock/integration_test/servers"
)

func TestTLSWorksWithAPrivateCAAndFailsWithout(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) (url, ca string){
		"Redis": func(t *testing.T) (string, string) {
			s := servers.StartRedis(t, servers.RedisOptions{TLS: true})
			return "rediss://" + s.Addr + "?disposable=true", s.TLS.CAFile
		},
		"MySQL": func(t *testing.T) (string, string) {
			s := servers.StartMySQL(t, servers.MySQLOptions{TLS: true, Password: password})
			return servers.MySQLUser + ":" + password + "@tcp(" + s.Addr + ")/" + s.NewDatabase(t).Name + "?parseTime=true&tls=true", s.TLS.CAFile
		},
		"ZooKeeper": func(t *testing.T) (string, string) {
			s := servers.StartZooKeeper(t, servers.ZooKeeperOptions{TLS: true})
			return "zks://" + s.Addr + "?tls=true", s.TLS.CAFile
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, redisStore)
			url, ca := start(t)
			assert.Equal(t, "ran\n", f.run("echo ran", "--store", url+"&ca="+ca).exits(0).stdout.String())
			f.run("echo ran", "--store", url).failsWith(exitBroken, "certificate")
		})
	}
}

func TestSentinelAndClusterURLsReachThePrimary(t *testing.T) {
	t.Parallel()
	opts := servers.FailoverOptions{Password: password, FailAfter: waitTimeout}
	for name, start := range map[string]func(*testing.T) string{
		"Sentinel": func(t *testing.T) string {
			addrs := servers.StartSentinel(t, opts).Options().SentinelAddrs
			return "redis+sentinel://:" + password + "@" + strings.Join(addrs, ",") + "/" + servers.SentinelName + "/1"
		},
		"Cluster": func(t *testing.T) string {
			return "redis+cluster://:" + password + "@" + strings.Join(servers.StartCluster(t, opts).Options().Addrs, ",")
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, redisStore)
			url := start(t) + "?disposable=true"
			f.hold("echo in;"+idle, "--store", url)
			f.run("true", "--store", url, "-n").exits(exitBusy)
		})
	}
}
