package chaos

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/integration_test/setups"
	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/middleware/asynqlock"
)

// A tickTrial runs testdata/replica, and deletes each task as soon as it has counted it.
type tickTrial struct {
	*testing.T
	period        time.Duration
	store, queues *servers.Redis
	locks         *locker.Locker
	journal       string

	mu       sync.Mutex
	enqueued map[string]map[int64]int // by type and then tick
}

func newTickTrial(t *testing.T, period time.Duration) *tickTrial {
	a := &tickTrial{
		T: t, period: period, journal: filepath.Join(t.TempDir(), "journal"), enqueued: map[string]map[int64]int{"plain": {}, "with options": {}},
		store: servers.StartRedis(t, servers.RedisOptions{}), queues: servers.StartRedis(t, servers.RedisOptions{}),
	}
	spec := setups.OfRedis(a.store)
	spec.Namespace = "default"
	a.locks = spec.Open(t)
	require.NoError(t, os.WriteFile(a.journal, nil, 0o600))
	consumer := asynq.NewServer(asynq.RedisClientOpt{Addr: a.queues.Addr}, asynq.Config{LogLevel: asynq.FatalLevel, TaskCheckInterval: 10 * time.Millisecond})
	require.NoError(t, consumer.Start(asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
		tick, _ := asynqlock.Tick(ctx)
		a.mu.Lock()
		defer a.mu.Unlock()
		a.enqueued[task.Type()][tick.UnixMilli()]++
		return nil
	})))
	t.Cleanup(consumer.Shutdown)
	return a
}

func (a *tickTrial) build() string {
	program := filepath.Join(a.TempDir(), "replica")
	out, err := exec.Command("go", "build", "-o", program, "./testdata/replica").CombinedOutput()
	require.NoError(a, err, "%s", out)
	return program
}

type tickReplica struct {
	*servers.Process
	store, queues *servers.Proxy
}

func (a *tickTrial) start(program string) tickReplica {
	r := tickReplica{store: servers.NewProxy(a, a.store.Addr), queues: servers.NewProxy(a, a.queues.Addr)}
	r.Process = servers.StartProcess(a, "replica", func() *exec.Cmd {
		return exec.Command(program, "redis://"+r.store.Addr+"?disposable=true", r.queues.Addr, fmt.Sprint("@every ", a.period), a.journal)
	}, nil)
	require.Eventually(a, func() bool { return strings.Contains(r.Log(), "scheduling") }, waitTimeout, 10*time.Millisecond)
	return r
}

// runs counts those of each tick, by the job's type; that of the plain job is empty.
func (a *tickTrial) runs() map[string]map[int64]int {
	a.mu.Lock()
	defer a.mu.Unlock()
	all := map[string]map[int64]int{"": {}}
	for kind, ticks := range a.enqueued {
		all[kind] = maps.Clone(ticks)
	}
	text, err := os.ReadFile(a.journal)
	require.NoError(a, err)
	for _, word := range strings.Fields(string(text)) {
		tick, err := strconv.ParseInt(word, 10, 64)
		require.NoError(a, err)
		all[""][tick]++
	}
	return all
}

// awaitTick returns once each job has run a tick from now on.
func (a *tickTrial) awaitTick() {
	from := time.Now().UnixMilli()
	for kind := range a.runs() {
		require.Eventually(a, func() bool {
			return slices.ContainsFunc(slices.Collect(maps.Keys(a.runs()[kind])), func(tick int64) bool { return tick > from })
		}, waitTimeout, 20*time.Millisecond, "a tick of %q", kind)
	}
}

// gaps counts the ticks without a run between the first and the last that had one.
func (a *tickTrial) gaps(runs map[int64]int) int64 {
	ticks := slices.Sorted(maps.Keys(runs))
	return (ticks[len(ticks)-1]-ticks[0])/a.period.Milliseconds() + 1 - int64(len(ticks))
}

func (a *tickTrial) missed() map[string]int64 {
	jobs, err := a.locks.Jobs(a.Context(), "")
	require.NoError(a, err)
	require.Len(a, jobs, 3)
	missed := map[string]int64{}
	for _, job := range jobs {
		missed[job.Type] = job.Missed
	}
	return missed
}

func TestTicksSurviveChaos(t *testing.T) {
	t.Parallel()
	a := newTickTrial(t, 250*time.Millisecond)
	program := a.build()
	replicas := []tickReplica{a.start(program), a.start(program)}
	a.awaitTick()
	seed, length := cmp.Or(*seedFlag, 1), shortRun
	if *soak {
		length = 5 * time.Minute
	}
	random, kills := rand.New(rand.NewPCG(seed, 0)), 0
	for began := time.Now(); time.Since(began) < length; time.Sleep(about(random, a.period)) {
		victim := replicas[random.IntN(len(replicas))]
		switch random.IntN(6) {
		case 0:
			kills++
			kill(victim.Process)()
		case 1: // a deploy with no replica up
			for _, r := range replicas {
				r.Stop()
			}
			time.Sleep(about(random, 3*a.period))
			for _, r := range replicas {
				r.Start()
			}
		default:
			proxy := []*servers.Proxy{victim.store, victim.queues}[random.IntN(2)]
			proxy.BlackHole(servers.Replies)
			time.Sleep(about(random, 2*a.period))
			proxy.Heal()
		}
	}
	a.awaitTick()

	for kind, runs := range a.runs() {
		missed := a.missed()[kind] // read after the runs, so it covers the gaps between them
		repeats := 0
		for _, n := range runs {
			repeats += n - 1
		}
		t.Logf("%q: %d ticks run, %d again, %d not run, %d reported as missed", kind, len(runs), repeats, a.gaps(runs), missed)
		if kind == "" {
			assert.LessOrEqual(t, repeats, kills, "only a kill at the end of a run may repeat it")
		} else {
			assert.Zero(t, repeats, "tasks of %q that were enqueued twice", kind)
		}
		assert.LessOrEqual(t, a.gaps(runs), missed, "ticks of %q that were neither run nor reported", kind)
	}
}

func TestFirstReleaseIsReplacedWithNoTickLostOrRepeated(t *testing.T) {
	t.Parallel()
	a := newTickTrial(t, 3*time.Second) // long enough for a busy machine to merge none
	current, first := a.build(), setups.BuildFirstRelease(t, t.TempDir(), "cmd/replica", "testdata/replica/main.go")
	old := []tickReplica{a.start(first), a.start(first)}
	for _, r := range old {
		a.awaitTick()
		a.start(current)
		a.awaitTick()
		r.Stop()
	}
	a.awaitTick()
	for kind, runs := range a.runs() {
		assert.Zero(t, a.gaps(runs), kind)
		assert.Equal(t, 1, slices.Max(slices.Collect(maps.Values(runs))), kind)
		assert.Zero(t, a.missed()[kind], kind)
	}
}
