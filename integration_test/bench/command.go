package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"

	"github.com/joblock/joblock/integration_test/setups"
)

// command returns a call that runs the joblock command on the scene's store.
func command(s scene, args ...string) func() error {
	path := buildCommand()
	return func() error {
		return exec.Command(path, append([]string{"--store", storeURL(s.spec)}, args...)...).Run()
	}
}

var buildCommand = sync.OnceValue(func() string {
	dir, err := os.MkdirTemp("", "joblock-bench")
	must(err)
	all.Cleanup(func() { _ = os.RemoveAll(dir) })
	build := exec.Command("go", "build", "-C", "..", "-o", dir, "./cmd/joblock")
	build.Stderr = os.Stderr
	must(build.Run())
	return filepath.Join(dir, "joblock")
})

func storeURL(s setups.Spec) string {
	switch s.Kind {
	case setups.MySQL:
		return fmt.Sprintf("mysql://%s@%s/%s?table=%s", s.User, s.Addrs[0], s.Database, s.Namespace)
	case setups.ZooKeeper:
		return fmt.Sprintf("zk://%s/%s", s.Addrs[0], s.Namespace)
	}
	return fmt.Sprintf("redis://%s?disposable=true&namespace=%s", s.Addrs[0], s.Namespace)
}
