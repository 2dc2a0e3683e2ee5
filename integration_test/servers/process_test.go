package servers_test

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/servers"
)

// failure is a TB that records why a set-up failed.
type failure struct {
	*testing.T
	message chan string
}

func (f failure) Fatalf(format string, args ...any) {
	f.message <- fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func failureOfRedis(t *testing.T, opts servers.RedisOptions) string {
	f := failure{t, make(chan string, 1)}
	go func() {
		defer close(f.message)
		servers.StartRedis(f, opts)
	}()
	return <-f.message
}

func TestFailedStartShowsTheLog(t *testing.T) {
	require.Contains(t, failureOfRedis(t, servers.RedisOptions{Args: []string{"--maxmemory", "plenty"}}), "plenty")
}

func TestMissingProgramNamesItsPackage(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	t.Setenv("JOBLOCK_REDIS_SERVER", "")
	require.Contains(t, failureOfRedis(t, servers.RedisOptions{}), "install the package redis-server")
}

func TestPausedServerAnswersOnceResumed(t *testing.T) {
	r := servers.StartRedis(t, servers.RedisOptions{})
	conn := dial(t, r.Addr)
	r.Pause()
	send(t, conn, "PING\r\n")
	hearsNothing(t, conn)
	r.Resume()
	receives(t, conn, "+PONG")
	r.Pause()
	r.Stop()
	require.NoError(t, r.Wait())
}

func TestServerEndsWithItsScope(t *testing.T) {
	var scope servers.Scope
	r := servers.StartRedis(&scope, servers.RedisOptions{})
	scope.Close()
	require.False(t, r.Running())
	require.NoDirExists(t, r.Dir)
}
