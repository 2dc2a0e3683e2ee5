package scheduletest

import (
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The test is not parallel, since the example keeps the cores busy.
func TestExampleIsRightOnEachStoreAndBesideAnotherRun(t *testing.T) {
	program := filepath.Join(t.TempDir(), "example")
	build := exec.CommandContext(t.Context(), "go", "build", "-o", program, "./worker/example")
	build.Dir = "../.."
	output, err := build.CombinedOutput()
	require.NoError(t, err, "%s", output)

	var runs sync.WaitGroup
	for _, store := range append([]string{"redis"}, stores...) {
		runs.Go(func() {
			output, err := exec.CommandContext(t.Context(), program, "-store", storeURLs[store]).CombinedOutput()
			assert.NoError(t, err, "%s: %s", store, output)
			assert.Contains(t, string(output), "10000 of 10000", store)
			assert.Contains(t, string(output), "killed mid-job; run by replica", store)
		})
	}
	runs.Wait()
	for _, store := range stores {
		left, err := openLocker(t, storeURLs[store]).List(t.Context(), "joblock-example:")
		require.NoError(t, err)
		assert.Empty(t, left, store)
	}
}
