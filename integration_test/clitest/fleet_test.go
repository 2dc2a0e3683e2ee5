package clitest

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	waitTimeout = time.Minute

	exitUsage  = 64
	exitBroken = 69
	exitBusy   = 75
	exitLost   = 76

	// idle ends with the test's folder, so that a failed test leaves no process.
	idle = `while [ -e "$PWD" ] && [ ! -e finish ]; do sleep 0.1; done`
)

// A fleet starts joblock processes that share a store and a folder.
type fleet struct {
	t *testing.T
	store
	dir string
}

// running bounds the fleets at work. Linux shares the cores out by session, and
// each process has its own: with many, this one and its proxies would starve.
var running = make(chan struct{}, 4)

// newFleet makes the test parallel.
func newFleet(t *testing.T, newStore func(*testing.T) store) *fleet {
	t.Parallel()
	running <- struct{}{}
	t.Cleanup(func() { <-running })
	return &fleet{t: t, store: newStore(t), dir: t.TempDir()}
}

type output struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

func (o *output) await(t *testing.T, pattern string) {
	t.Helper()
	re := regexp.MustCompile(pattern)
	if !assert.Eventually(t, func() bool { return re.MatchString(o.String()) }, waitTimeout, 10*time.Millisecond) {
		t.Fatalf("no %q in:\n%s", pattern, o)
	}
}

type process struct {
	t              *testing.T
	cmd            *exec.Cmd
	stdout, stderr output
}

// command is in a session of its own, away from any terminal that runs the tests.
func (f *fleet) command(path string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(f.t.Context(), waitTimeout)
	f.t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Dir, cmd.WaitDelay, cmd.SysProcAttr = f.dir, waitTimeout/2, &syscall.SysProcAttr{Setsid: true}
	cmd.Env = append(cmd.Environ(), "JOBLOCK_STORE="+f.with(password, f.addr), "GORACE=atexit_sleep_ms=0 halt_on_error=1",
		"PATH="+filepath.Dir(program)+":"+os.Getenv("PATH"))
	return cmd
}

func (f *fleet) startCommand(cmd *exec.Cmd) *process {
	p := &process{t: f.t, cmd: cmd}
	cmd.Stdout, cmd.Stderr = &p.stdout, &p.stderr
	require.NoError(f.t, cmd.Start())
	f.t.Cleanup(func() { _ = cmd.Wait() })
	return p
}

func (f *fleet) start(args ...string) *process { return f.startCommand(f.command(program, args...)) }

// run starts a shell script under the key "job".
func (f *fleet) run(script string, flags ...string) *process {
	return f.start(append(append([]string{"run"}, flags...), "job", "--", "sh", "-c", script)...)
}

// hold is run, and returns when the script has printed "in".
func (f *fleet) hold(script string, flags ...string) *process {
	p := f.run(script, flags...)
	defer func() {
		if f.t.Failed() {
			f.t.Logf("its standard error:\n%s", &p.stderr)
		}
	}()
	p.stdout.await(f.t, `(?m)^in$`)
	return p
}

// finish ends every idle loop.
func (f *fleet) finish() { f.write("finish", "") }

func (f *fleet) write(name, text string) {
	require.NoError(f.t, os.WriteFile(filepath.Join(f.dir, name), []byte(text), 0o700))
}

func (f *fleet) read(name string) string {
	text, err := os.ReadFile(filepath.Join(f.dir, name))
	require.NoError(f.t, err)
	return string(text)
}

func (p *process) signal(sig syscall.Signal) { require.NoError(p.t, p.cmd.Process.Signal(sig)) }

// exits waits for the process and all that share its output. The code of one
// that a signal killed is -1.
func (p *process) exits(code int) *process {
	p.t.Helper()
	_ = p.cmd.Wait()
	require.Equal(p.t, code, p.cmd.ProcessState.ExitCode(), "%v\nstdout: %s\nstderr: %s", p.cmd.Args[1:], &p.stdout, &p.stderr)
	assert.NotRegexp(p.t, passwordPieces, p.stdout.String()+p.stderr.String())
	return p
}
