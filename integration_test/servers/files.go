package servers

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// findProgram returns the program that the variable env names, or else name. Debian keeps servers in /usr/sbin,
// which is not on an ordinary user's PATH.
func findProgram(tb TB, env, name, debianPackage string) string {
	tb.Helper()
	chosen := os.Getenv(env)
	path, err := exec.LookPath(cmp.Or(chosen, name))
	if err != nil && chosen != "" {
		tb.Fatalf("servers: %s names no program: %v", env, err)
	}
	if err != nil {
		path, err = exec.LookPath(filepath.Join("/usr/sbin", name))
	}
	if err != nil {
		tb.Fatalf("servers: %s is not on PATH: install the package %s", name, debianPackage)
	}
	path, err = filepath.Abs(path)
	must(tb, "find "+name, err)
	return path
}

func tempDir(tb TB, kind string) string {
	tb.Helper()
	dir, err := os.MkdirTemp("", "joblock-"+kind+"-")
	must(tb, "make a folder", err)
	tb.Cleanup(func() { must(tb, "remove a folder", os.RemoveAll(dir)) })
	return dir
}

func writeLines(tb TB, dir, name string, lines ...string) string {
	tb.Helper()
	path := filepath.Join(dir, name)
	must(tb, "write "+name, os.WriteFile(path, []byte(strings.Join(lines, "\n")+"\n"), 0o600))
	return path
}
