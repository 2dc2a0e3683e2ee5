package servers_test

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/servers"
)

func TestServerDiesWithAKilledTestProcess(t *testing.T) {
	const asParent = "JOBLOCK_TEST_AS_PARENT"
	if os.Getenv(asParent) != "" {
		r := servers.StartRedis(t, servers.RedisOptions{})
		fmt.Println(r.Addr)
		require.NoError(t, r.Wait())
		return
	}
	leftovers := t.TempDir()
	parent := servers.StartProcess(t, "parent", func() *exec.Cmd {
		cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), asParent+"=1", "TMPDIR="+leftovers)
		return cmd
	}, nil)
	require.Eventually(t, func() bool { return strings.HasSuffix(parent.Log(), "\n") }, 30*time.Second, 10*time.Millisecond)
	conn := dial(t, strings.TrimSpace(parent.Log()))
	send(t, conn, "PING\r\n")
	receives(t, conn, "+PONG\r\n")
	parent.Kill()
	endsWith(t, conn, io.EOF)
}
