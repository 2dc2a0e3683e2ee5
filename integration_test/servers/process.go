package servers

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

// Process is a child process that can be killed, frozen and started again. It is killed when its TB ends.
// Its methods may be called from any goroutine, but Start not from two at once.
type Process struct {
	tb      TB
	name    string
	command func() *exec.Cmd
	ready   func() error
	logPath string
	current atomic.Pointer[run]
	paused  atomic.Bool
}

// run is one life of a Process. err may be read once done is closed.
type run struct {
	process *os.Process
	done    chan struct{}
	err     error
}

// StartProcess runs the command and polls ready, if not nil, until it returns nil. Each start calls command anew.
// Output that the command does not direct elsewhere goes to Log. To read output as it comes, set Stdout to a writer:
// a StdoutPipe is closed as soon as the process exits, read or not.
func StartProcess(tb TB, name string, command func() *exec.Cmd, ready func() error) *Process {
	tb.Helper()
	p := &Process{tb: tb, name: name, command: command, ready: ready, logPath: filepath.Join(tempDir(tb, "log"), "output")}
	tb.Cleanup(p.Kill)
	p.Start()
	return p
}

// Start starts a process that has exited again (a server on the same port and data) and waits until it is ready.
func (p *Process) Start() {
	p.tb.Helper()
	if p.Running() {
		p.tb.Fatalf("servers: %s is already running", p.name)
	}
	must(p.tb, "start "+p.name, p.launch())
	if p.ready == nil {
		return
	}
	var notReady error
	err := await(func() error {
		if notReady = p.ready(); !p.Running() {
			return nil
		}
		return notReady
	})
	if err == nil && notReady != nil {
		err = errors.Join(errors.New("it exited"), p.Wait())
	}
	if err != nil {
		p.tb.Fatalf("servers: %s did not start: %v\n%s", p.name, err, p.logTail())
	}
}

func (p *Process) launch() error {
	output, err := os.OpenFile(p.logPath, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = output.Close() }()
	cmd := p.command()
	if cmd.Stdout == nil {
		cmd.Stdout = output
	}
	if cmd.Stderr == nil {
		cmd.Stderr = output
	}
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = new(syscall.SysProcAttr)
	}
	dieWithParent(cmd.SysProcAttr)

	r := &run{done: make(chan struct{})}
	started := make(chan error)
	go func() {
		defer close(r.done)
		// The parent-death signal comes when the thread that forked ends, so that thread is kept for the child's life.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			r.err = cmd.Wait()
		}
	}()
	if err := <-started; err != nil {
		return err
	}
	r.process = cmd.Process
	p.paused.Store(false)
	p.current.Store(r)
	return nil
}

// Kill sends SIGKILL and waits for the exit. It does nothing to a process that has exited.
func (p *Process) Kill() {
	p.tb.Helper()
	p.end(syscall.SIGKILL)
}

// Stop sends SIGTERM, resuming the process if it is paused, and waits for the exit.
func (p *Process) Stop() {
	p.tb.Helper()
	p.end(syscall.SIGTERM, syscall.SIGCONT)
}

func (p *Process) end(signals ...syscall.Signal) {
	p.tb.Helper()
	r := p.current.Load()
	if r == nil {
		return
	}
	for _, signal := range signals {
		if err := r.process.Signal(signal); !errors.Is(err, os.ErrProcessDone) {
			must(p.tb, "signal "+p.name, err)
		}
	}
	select {
	case <-r.done:
	case <-time.After(waitTimeout):
		p.tb.Fatalf("servers: %s still runs %v after signal %d\n%s", p.name, waitTimeout, signals[0], p.logTail())
	}
}

// Pause freezes the process with SIGSTOP. The kernel still accepts connections and data on its behalf.
func (p *Process) Pause() {
	p.tb.Helper()
	p.paused.Store(true)
	must(p.tb, "pause "+p.name, p.current.Load().process.Signal(syscall.SIGSTOP))
	must(p.tb, "pause "+p.name, awaitFrozen(p.PID()))
}

// Resume thaws the process with SIGCONT.
func (p *Process) Resume() {
	p.tb.Helper()
	must(p.tb, "resume "+p.name, p.current.Load().process.Signal(syscall.SIGCONT))
	p.paused.Store(false)
}

// Wait waits for the latest run to exit, and returns what exec.Cmd.Wait did.
func (p *Process) Wait() error {
	r := p.current.Load()
	<-r.done
	return r.err
}

// Running reports whether the process has yet to exit. A paused process is running.
func (p *Process) Running() bool {
	r := p.current.Load()
	if r == nil {
		return false
	}
	select {
	case <-r.done:
		return false
	default:
		return true
	}
}

func (p *Process) responsive() bool { return p.Running() && !p.paused.Load() }

// PID returns the process ID of the latest run.
func (p *Process) PID() int { return p.current.Load().process.Pid }

// Log returns the output of all runs so far.
func (p *Process) Log() string {
	p.tb.Helper()
	output, err := os.ReadFile(p.logPath)
	must(p.tb, "read the log of "+p.name, err)
	return string(output)
}

func (p *Process) logTail() string {
	lines := strings.SplitAfter(p.Log(), "\n")
	return fmt.Sprintf("--- end of the log of %s ---\n%s", p.name, strings.Join(lines[max(0, len(lines)-30):], ""))
}
