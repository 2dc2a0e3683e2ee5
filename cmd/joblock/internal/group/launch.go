//go:build linux || darwin

package group

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"
)

// Supported reports whether [Run] works on this system.
const Supported = true

// The launcher is this program again. It tells the watchdog its own process
// group and then becomes the command. Were the parent to tell, it could be
// killed between starting the command and telling.
const launcherName = "lease-launcher"

// An id names a process group. The zero id is none.
type id int

func (g id) signal(sig syscall.Signal) {
	if g > 0 {
		_ = syscall.Kill(-int(g), sig) // it may be empty already
	}
}

func (g id) empty() bool { return errors.Is(syscall.Kill(-int(g), 0), syscall.ESRCH) }

// Intercept never returns in the processes that [Run] starts for its own use.
func Intercept() {
	switch {
	case os.Args[0] == watchdogName:
		watch()
		os.Exit(0)
	case os.Args[0] == launcherName && len(os.Args) > 3:
		err := become(os.Args[1], os.Args[2], os.Args[3:])
		switch {
		case errors.Is(err, syscall.ENOEXEC):
			err = fmt.Errorf("%w; a script must begin with #!", err)
		case errors.Is(err, syscall.ENOENT):
			err = fmt.Errorf("%w; check the interpreter on its #! line", err)
		}
		fmt.Fprintf(os.Stderr, "joblock: cannot run %q: %v\n", os.Args[2], err)
		os.Exit(126)
	}
}

func launch(program string, c Command, w *watchdog, tty *terminal) (id, error) {
	// The pipe goes under whatever number is free, for 3 may be the user's.
	// File.Fd would make it blocking.
	conn, err := w.pipe.SyscallConn()
	if err != nil {
		return 0, err
	}
	var pipe int
	var dupErr error
	if err := errors.Join(conn.Control(func(fd uintptr) { pipe, dupErr = syscall.Dup(int(fd)) }), dupErr); err != nil {
		return 0, err
	}
	defer func() { _ = syscall.Close(pipe) }()

	pid, err := syscall.ForkExec(program, append([]string{launcherName, strconv.Itoa(pipe), c.Path}, c.Args...), &syscall.ProcAttr{
		Env: c.Env, Files: []uintptr{0, 1, 2},
		Sys: &syscall.SysProcAttr{Setpgid: true, Foreground: tty.lendable(), Ctty: tty.fd},
	})
	return id(pid), err
}

// become returns only if it fails.
func become(pipe, path string, args []string) error {
	fd, err := strconv.Atoi(pipe)
	if err != nil {
		return err
	}
	if _, err := syscall.Write(fd, fmt.Appendln(nil, orderWatch, os.Getpid())); err != nil {
		return fmt.Errorf("tell the watchdog: %w", err)
	}
	syscall.CloseOnExec(fd)
	return syscall.Exec(path, args, os.Environ())
}
