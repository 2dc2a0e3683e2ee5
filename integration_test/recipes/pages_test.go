package recipes

import (
	"bufio"
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/servers"
)

func readFile(t *testing.T, name string) string {
	data, err := os.ReadFile(name)
	require.NoError(t, err)
	return string(data)
}

// codeBlocks returns those of one language in a page of the project.
func codeBlocks(t *testing.T, page, language string) (blocks []string) {
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(readFile(t, "../../"+page), -1) {
		blocks = append(blocks, match[1])
	}
	require.NotEmpty(t, blocks)
	return blocks
}

func build(t *testing.T, source string) (program string) {
	program = filepath.Join(t.TempDir(), "program")
	out, err := exec.Command("go", "build", "-C", "../..", "-o", program, source).CombinedOutput()
	require.NoError(t, err, "%s", out)
	return program
}

func TestEachRecipeIsInATest(t *testing.T) {
	unindented := func(code string) string { return strings.Join(strings.Fields(code), " ") }
	tests := unindented(readFile(t, "recipes_test.go"))
	for _, recipe := range codeBlocks(t, "docs/recipes.md", "go") {
		assert.Contains(t, tests, unindented(recipe))
	}
}

func TestWorkerOfTheReadmeRunsATaskAndStopsCleanly(t *testing.T) {
	t.Parallel()
	server := servers.StartRedis(t, servers.RedisOptions{})
	source := filepath.Join(t.TempDir(), "main.go")
	require.NoError(t, os.WriteFile(source, []byte(strings.Replace(codeBlocks(t, "README.md", "go")[0], "localhost:6379", server.Addr, 1)), 0o600))
	_, err := asynq.NewClientFromRedisClient(server.Admin).Enqueue(asynq.NewTask("report", nil))
	require.NoError(t, err)

	worker := exec.CommandContext(t.Context(), build(t, source))
	stderr, err := worker.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, worker.Start())
	defer time.AfterFunc(2*patience, func() { _ = worker.Process.Kill() }).Stop() // Wait then reports it
	for log := bufio.NewScanner(stderr); log.Scan(); {
		if strings.Contains(log.Text(), "building the report") {
			require.NoError(t, worker.Process.Signal(syscall.SIGTERM))
		}
	}
	require.NoError(t, worker.Wait())
}

func TestCrontabLineRunsOnOneHost(t *testing.T) {
	t.Parallel()
	server, backups := servers.StartRedis(t, servers.RedisOptions{}), filepath.Join(t.TempDir(), "backups")
	crontab := strings.NewReplacer(
		"redis.internal:6379", server.Addr+"?disposable=true",
		"30 2 * * * /usr/local/bin/joblock", `"$1"`,
		"/opt/backup", `sh -c 'echo "$JOBLOCK_TICK" >>"$0"' "$2"`,
	).Replace(codeBlocks(t, "docs/recipes.md", "crontab")[0])
	program := build(t, "./cmd/joblock")

	for range 3 {
		out, err := exec.Command("sh", "-ac", crontab, "sh", program, backups).CombinedOutput()
		require.NoError(t, err, "%s", out)
	}
	ticks := strings.Fields(readFile(t, backups))
	assert.Equal(t, slices.Compact(slices.Clone(ticks)), ticks, "a tick has run twice")
}

func TestLinksInTheDocsLeadSomewhere(t *testing.T) {
	links, headings := regexp.MustCompile(`\]\(([^)#:]*)(?:#([^)]*))?\)`), regexp.MustCompile(`(?m)^#+ (.*)`)
	punctuation := regexp.MustCompile(`[^a-z0-9 -]`)
	for _, pattern := range []string{"*.md", "docs/*.md", "docs/*/*.md"} {
		pages, err := filepath.Glob("../../" + pattern)
		require.NoError(t, err)
		for _, page := range pages {
			for _, link := range links.FindAllStringSubmatch(readFile(t, page), -1) {
				target := filepath.Join(filepath.Dir(page), cmp.Or(link[1], filepath.Base(page)))
				_, err := os.Stat(target)
				if !assert.NoError(t, err, page) || link[2] == "" {
					continue
				}
				var anchors []string
				for _, heading := range headings.FindAllStringSubmatch(readFile(t, target), -1) {
					anchors = append(anchors, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
				}
				assert.Contains(t, anchors, link[2], page)
			}
		}
	}
}
