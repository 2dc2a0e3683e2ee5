//go:build linux || darwin

package group

import (
	"errors"
	"fmt"
	"io"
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

// Intercept never returns in the processes that [Run] starts for its own use.
func Intercept() {
	switch {
	case len(os.Args) == 1 && os.Args[0] == watchdogName:
		watch()
		os.Exit(0)
	case len(os.Args) > 4 && os.Args[0] == launcherName:
		orders, _ := strconv.Atoi(os.Args[1])
		report, _ := strconv.Atoi(os.Args[2])
		err := become(orders, report, os.Args[3], os.Args[4:])
		_, _ = syscall.Write(report, []byte(err.Error()))
		os.Exit(1)
	}
}

// launch also returns a pipe. Once the launcher has exited, it holds the reason
// why it did not become the command, or nothing.
func launch(program string, c Command, w *watchdog, tty *terminal) (id, *os.File, error) {
	report, reportEnd, err := os.Pipe()
	if err != nil {
		return 0, nil, err
	}
	defer func() { _ = reportEnd.Close() }()
	args := []string{launcherName}
	for _, pipe := range []*os.File{w.pipe, reportEnd} {
		fd, err := inheritable(pipe)
		if err != nil {
			return 0, nil, errors.Join(err, report.Close())
		}
		defer func() { _ = syscall.Close(fd) }()
		args = append(args, strconv.Itoa(fd))
	}
	pid, err := syscall.ForkExec(program, append(append(args, c.Path), c.Args...), &syscall.ProcAttr{
		Env: c.Env, Files: []uintptr{0, 1, 2},
		Sys: &syscall.SysProcAttr{Setpgid: true, Foreground: tty.lendable(), Ctty: tty.fd},
	})
	if err != nil {
		return 0, nil, errors.Join(err, report.Close())
	}
	return id(pid), report, nil
}

// inheritable copies f to whatever number is free, for 3 may be the user's.
// File.Fd would make it blocking.
func inheritable(f *os.File) (copied int, err error) {
	conn, err := f.SyscallConn()
	if err != nil {
		return 0, err
	}
	var dupErr error
	err = conn.Control(func(fd uintptr) { copied, dupErr = syscall.Dup(int(fd)) })
	return copied, errors.Join(err, dupErr)
}

// launchError closes report.
func launchError(path string, report *os.File) error {
	reason, _ := io.ReadAll(report)
	_ = report.Close()
	if len(reason) == 0 {
		return nil
	}
	return fmt.Errorf("cannot run %q: %s", path, reason)
}

// become returns only if it fails.
func become(orders, report int, path string, args []string) error {
	if _, err := syscall.Write(orders, fmt.Appendln(nil, orderWatch, os.Getpid(), 0)); err != nil {
		return fmt.Errorf("tell the watchdog: %w", err)
	}
	syscall.CloseOnExec(orders)
	syscall.CloseOnExec(report)
	switch err := syscall.Exec(path, args, os.Environ()); {
	case errors.Is(err, syscall.ENOEXEC):
		return fmt.Errorf("%w; a script needs a #! line", err)
	case errors.Is(err, syscall.ENOENT):
		return fmt.Errorf("%w; check the interpreter on its #! line", err)
	default:
		return err
	}
}
