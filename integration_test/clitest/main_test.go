// Package clitest runs the joblock command as a real process against real servers.
package clitest

import (
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"testing"

	"github.com/joblock/joblock/integration_test/servers"
)

// password is typed unescaped. No output may match passwordPieces.
const (
	password       = "Zq1@Xj2/Wv3#"
	passwordPieces = "Zq1|Xj2|Wv3"
)

var (
	program string

	redisServer *servers.Redis
	mysqlServer *servers.MySQL
	zkServer    *servers.ZooKeeper
)

func TestMain(m *testing.M) {
	var scope servers.Scope
	defer scope.Close()
	dir, err := os.MkdirTemp("", "joblock-cli")
	if err != nil {
		scope.Fatalf("%v", err)
	}
	scope.Cleanup(func() { _ = os.RemoveAll(dir) })
	program = filepath.Join(dir, "joblock")

	var ready sync.WaitGroup
	ready.Go(func() { redisServer = servers.StartRedis(&scope, servers.RedisOptions{Password: password}) })
	ready.Go(func() { mysqlServer = servers.StartMySQL(&scope, servers.MySQLOptions{Password: password}) })
	ready.Go(func() { zkServer = servers.StartZooKeeper(&scope, servers.ZooKeeperOptions{}) })
	info, _ := debug.ReadBuildInfo()
	race := slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	out, err := exec.Command("go", "build", "-C", "../..", fmt.Sprint("-race=", race), "-o", program, "./cmd/joblock").CombinedOutput()
	ready.Wait()
	if err != nil {
		scope.Fatalf("build the command: %v\n%s", err, out)
	}
	m.Run()
}

// A store is a part of a server that one test has to itself.
type store struct{ scheme, user, addr, rest string }

func (s store) with(password, addr string) string {
	return fmt.Sprintf("%s://%s:%s@%s%s", s.scheme, s.user, password, addr, s.rest)
}

func redisStore(*testing.T) store {
	return store{"redis", "", redisServer.Addr, "?disposable=true&namespace=" + rand.Text()}
}

func mysqlStore(t *testing.T) store {
	return store{"mysql", servers.MySQLUser, mysqlServer.Addr, "/" + mysqlServer.NewDatabase(t).Name}
}

func zkStore(*testing.T) store { return store{"zk", "ops", zkServer.Addr, "/" + rand.Text()} }

func onEachStore(t *testing.T, test func(*testing.T, *fleet)) {
	t.Parallel()
	for name, newStore := range map[string]func(*testing.T) store{"Redis": redisStore, "MySQL": mysqlStore, "ZooKeeper": zkStore} {
		t.Run(name, func(t *testing.T) { test(t, newFleet(t, newStore)) })
	}
}
