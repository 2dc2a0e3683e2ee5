package clitest

import (
	"io"
	"os"
	"sync"
	"testing"

	"github.com/creack/pty"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A terminal has an interactive shell on it. The patterns awaited on its screen
// are ones that the echo of the typing does not match.
type terminal struct {
	t        *testing.T
	keyboard *os.File
	screen   output
}

func (f *fleet) terminal() *terminal {
	shell := f.command("bash", "--norc", "--noediting", "+o", "history", "-i")
	shell.Env = append(shell.Env, "PS1=$ ")
	keyboard, err := pty.Start(shell)
	require.NoError(f.t, err)
	term := &terminal{t: f.t, keyboard: keyboard}
	var copier sync.WaitGroup
	copier.Go(func() { _, _ = io.Copy(&term.screen, keyboard) })
	f.t.Cleanup(func() {
		_ = shell.Wait()
		_ = keyboard.Close()
		copier.Wait()
	})
	return term
}

func (term *terminal) enter(keys, pattern string) {
	term.t.Helper()
	_, err := term.keyboard.WriteString(keys)
	require.NoError(term.t, err)
	term.screen.await(term.t, pattern)
}

const ask = `echo ready; read word </dev/tty; echo "got $word"`

func TestACommandReadsTheTerminalAndGivesItBackToTheScript(t *testing.T) {
	t.Parallel()
	for name, pipeline := range map[string]string{"alone": "", "piped": "| cat"} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, redisStore)
			f.write("ask", ask)
			f.write("script", "joblock run job -- sh ask "+pipeline+"; sh ask")
			term := f.terminal()
			term.enter("sh script\n", "ready")
			term.enter("one\n", "got one")
			term.enter("two\n", "got two")
		})
	}
}

func TestCtrlCEndsTheCommandItsBackgroundJobsAndTheCallingScript(t *testing.T) {
	f := newFleet(t, redisStore)
	f.write("ask", "("+idle+") & "+ask)
	f.write("script", "joblock run job -- sh ask; echo went on")
	term := f.terminal()
	term.enter("bash script\n", "ready")
	term.enter("\x03", `(?s)ready.*\$ `)
	term.enter("echo status $?\n", "status 130")
	assert.NotContains(t, term.screen.String(), "went on")
	f.run("true", "-n").exits(0)
}

func TestCtrlZSuspendsTheJobAndFgResumesIt(t *testing.T) {
	f := newFleet(t, redisStore)
	f.write("ask", ask)
	term := f.terminal()
	term.enter("joblock run --ttl 1m job -- sh ask\n", "ready")
	term.enter("\x1a", "Stopped")
	term.enter("fg\n", `(?s)fg\r\n.*sh ask`)
	term.enter("one\n", `(?s)got one.*\$ `)
	term.enter("echo status $?\n", "status 0")
}
