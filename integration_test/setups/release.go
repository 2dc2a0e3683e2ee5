package setups

import (
	"os"
	"os/exec"
	"path/filepath"

	"github.com/joblock/joblock/integration_test/servers"
)

// firstRelease is the commit that stores format 1.
const firstRelease = "a719fb8"

// BuildFirstRelease builds a package of the first release in dir, and returns the program.
// Any sources are put into that package first. It needs the repository's history.
func BuildFirstRelease(tb servers.TB, dir, pkg string, sources ...string) string {
	tb.Helper()
	archive, program := filepath.Join(dir, "source.tar"), filepath.Join(dir, "program")
	if err := os.MkdirAll(filepath.Join(dir, pkg), 0o700); err != nil {
		tb.Fatalf("%v", err)
	}
	commands := [][]string{{"git", "-C", "../..", "archive", "-o", archive, firstRelease}, {"tar", "-C", dir, "-xf", archive}}
	for _, source := range sources {
		commands = append(commands, []string{"cp", source, filepath.Join(dir, pkg)})
	}
	for _, command := range append(commands, []string{"go", "build", "-C", dir, "-buildvcs=false", "-o", program, "./" + pkg}) {
		if out, err := exec.Command(command[0], command[1:]...).CombinedOutput(); err != nil {
			tb.Fatalf("%v: %v\n%s", command, err, out)
		}
	}
	return program
}
