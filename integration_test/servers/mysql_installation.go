package servers

import (
	"archive/zip"
	"bytes"
	"compress/flate"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
)

// mysqlInstallation is a server program with a freshly initialised data folder, which takes seconds to make.
// The folder is kept as an archive in an unlinked file, so that it lasts exactly as long as this process.
type mysqlInstallation struct {
	program string
	mariaDB bool
	data    *zip.Reader
}

var mysqlInstallations = struct {
	sync.Mutex
	byProgram map[string]*mysqlInstallation
}{byProgram: map[string]*mysqlInstallation{}}

func mysqlInstallationOf(tb TB, program string) *mysqlInstallation {
	tb.Helper()
	mysqlInstallations.Lock()
	defer mysqlInstallations.Unlock()
	if known := mysqlInstallations.byProgram[program]; known != nil {
		return known
	}
	version, err := exec.Command(program, "--no-defaults", "--version").Output()
	must(tb, "ask "+program+" for its version", err)
	in := &mysqlInstallation{program: program, mariaDB: bytes.Contains(version, []byte("MariaDB"))}

	dir := tempDir(tb, "mysql-init")
	data := filepath.Join(dir, "data")
	initialiser, args := program, append(in.args(data), "--tmpdir="+dir)
	if in.mariaDB {
		initialiser = findProgram(tb, "", "mariadb-install-db", "mariadb-server")
		args = append(args, "--auth-root-authentication-method=normal", "--skip-test-db", "--skip-name-resolve")
	} else {
		args = append(args, "--initialize-insecure")
	}
	p := StartProcess(tb, filepath.Base(initialiser), func() *exec.Cmd {
		cmd := exec.Command(initialiser, args...)
		cmd.Env = append(os.Environ(), "MYSQLD_BOOTSTRAP="+program)
		return cmd
	}, nil)
	if err := p.Wait(); err != nil {
		tb.Fatalf("servers: initialise a data folder: %v\n%s", err, p.logTail())
	}
	in.data, err = archive(data)
	must(tb, "archive the data folder", errors.Join(err, os.RemoveAll(data)))
	mysqlInstallations.byProgram[program] = in
	return in
}

// args are the arguments that initialising and serving share.
func (in *mysqlInstallation) args(data string) []string {
	args := []string{"--no-defaults", "--datadir=" + data, "--innodb-buffer-pool-size=64M"}
	if os.Geteuid() == 0 {
		args = append(args, "--user=root")
	}
	if in.mariaDB {
		return append(args, "--innodb-log-file-size=32M")
	}
	// The X protocol would listen on a fixed port, on every interface.
	return append(args, "--loose-innodb-redo-log-capacity=32M", "--loose-mysqlx=OFF")
}

func (in *mysqlInstallation) copyData(dir string) error { return copyAsNewServer(dir, in.data) }

func copyAsNewServer(dir string, data fs.FS) error {
	if err := os.CopyFS(dir, data); err != nil {
		return err
	}
	return os.RemoveAll(filepath.Join(dir, "auto.cnf")) // MySQL's server_uuid
}

func archive(dir string) (*zip.Reader, error) {
	file, err := os.CreateTemp("", "joblock-mysql-")
	if err != nil {
		return nil, err
	}
	w := zip.NewWriter(file)
	w.RegisterCompressor(zip.Deflate, func(out io.Writer) (io.WriteCloser, error) {
		return flate.NewWriter(out, flate.NoCompression)
	})
	if err := errors.Join(os.Remove(file.Name()), w.AddFS(os.DirFS(dir)), w.Close()); err != nil {
		return nil, fmt.Errorf("write the archive: %w", errors.Join(err, file.Close()))
	}
	size, err := file.Seek(0, io.SeekCurrent)
	if err != nil {
		return nil, err
	}
	return zip.NewReader(file, size)
}
