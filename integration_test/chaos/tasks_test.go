package chaos

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/integration_test/setups"
	"github.com/joblock/joblock/middleware/asynqlock"
)

const queuePrefix = "asynq:{default}:"

// durable has Redis write each change to its file before it replies, which is
// enough to survive the end of the process.
var durable = []string{"--appendonly", "yes", "--appendfsync", "no"}

// A taskFleet is asynq workers on one queue, with a producer that keeps them behind.
type taskFleet struct {
	t         *testing.T
	redis     redis.UniversalClient
	primary   func() *servers.Redis
	inspector *asynq.Inspector
	journal   string
	workers   []*servers.Process
	history   taskHistory
}

func TestTasksSurviveChaos(t *testing.T) {
	t.Parallel()
	seed, rounds := cmp.Or(*seedFlag, 1), 1
	if *soak {
		seed, rounds = cmp.Or(*seedFlag, rand.Uint64()), 15
	}
	t.Logf("-seed %d", seed)
	t.Run("redis", func(t *testing.T) {
		t.Parallel()
		r := servers.StartRedis(t, servers.RedisOptions{Args: durable})
		newTaskFleet(t, setups.OfRedis(r), func() *servers.Redis { return r }).run(seed, rounds)
	})
	t.Run("cluster", func(t *testing.T) {
		t.Parallel()
		// The primary is back before a failover, in which Redis itself may lose writes.
		c := servers.StartCluster(t, servers.FailoverOptions{FailAfter: time.Minute, Args: durable})
		newTaskFleet(t, setups.OfCluster(c), func() *servers.Redis { return c.Primary(queuePrefix).Redis }).run(seed, rounds)
	})
}

func newTaskFleet(t *testing.T, spec setups.Spec, primary func() *servers.Redis) *taskFleet {
	spec = spec.Guarded()
	spec.Namespace = "default" // in the queue's slot, and so on its node
	f := &taskFleet{t: t, redis: spec.RedisClient(t), primary: primary, journal: filepath.Join(t.TempDir(), "journal")}
	f.inspector = asynq.NewInspectorFromRedisClient(f.redis)
	f.history = taskHistory{
		enqueued: map[string][]string{}, inOrder: map[string]bool{"ordered-1": true, "ordered-2": true},
		killedWith: map[string]bool{}, killedPIDs: map[int]bool{},
	}
	require.NoError(t, os.WriteFile(f.journal, nil, 0o600))
	text, err := json.Marshal(taskWorkerConfig{Redis: spec, Journal: f.journal})
	require.NoError(t, err)
	for i := range 2 {
		f.workers = append(f.workers, servers.StartProcess(t, fmt.Sprint("worker ", i), func() *exec.Cmd {
			cmd := exec.Command(os.Args[0])
			cmd.Env = append(os.Environ(), taskConfigVariable+"="+string(text), "GORACE=halt_on_error=1")
			return cmd
		}, nil))
	}
	return f
}

// run strikes every fault once in each round, each while tasks are running.
func (f *taskFleet) run(seed uint64, rounds int) {
	producing, stopProducing := context.WithCancel(f.t.Context())
	var producer sync.WaitGroup
	producer.Go(func() { f.produce(producing) })
	defer producer.Wait()
	defer stopProducing()

	random := rand.New(rand.NewPCG(seed, 0))
	faults := []func(){
		func() { f.kill(f.workers[random.IntN(len(f.workers))]) },
		func() { f.kill(f.workers...) },
		func() {
			w := f.workers[random.IntN(len(f.workers))]
			w.Stop()
			require.NoError(f.t, w.Wait(), w.Log())
			w.Start()
		},
		func() {
			restart := kill(f.primary().Process)
			time.Sleep(about(random, time.Second))
			restart()
		},
	}
	for range rounds {
		for _, i := range random.Perm(len(faults)) {
			f.awaitWork()
			time.Sleep(about(random, 200*time.Millisecond))
			faults[i]()
		}
	}
	stopProducing()
	producer.Wait()

	f.await("every task was done", func() bool {
		info, err := f.inspector.GetQueueInfo("default")
		return err == nil && info.Size == 0
	})
	f.history.runs = f.readJournal()
	assert.Empty(f.t, f.history.violations())
	f.t.Logf("%d faults, %d runs, %d tasks in a slot at a kill", rounds*len(faults), len(f.history.runs)/2, len(f.history.killedWith))
}

// produce adds bursts to a few keys. It repeats a call that fails, as the docs say to.
func (f *taskFleet) produce(ctx context.Context) {
	client := asynqlock.NewClientFromRedisClient(f.redis)
	for ; ctx.Err() == nil; sleep(ctx, time.Second) {
		for _, key := range []string{"ordered-1", "ordered-2", "any-1", "any-2"} {
			for range 15 {
				id := fmt.Sprint(key, "/", len(f.history.enqueued[key]))
				task := asynq.NewTask(key, nil, asynq.TaskID(id), asynq.Retention(5*time.Second))
				enqueue := func() (*asynq.TaskInfo, error) { return client.Enqueue(task, asynq.MaxRetry(0)) }
				if f.history.inOrder[key] {
					enqueue = func() (*asynq.TaskInfo, error) { return client.EnqueueInOrder(f.t.Context(), key, task) }
				}
				for _, err := enqueue(); err != nil && !errors.Is(err, asynq.ErrTaskIDConflict); _, err = enqueue() {
					if f.t.Context().Err() != nil || f.t.Failed() {
						return
					}
					time.Sleep(50 * time.Millisecond)
				}
				f.history.enqueued[key] = append(f.history.enqueued[key], id)
			}
		}
	}
}

// kill notes the tasks that were in the victims' slots. They are those that stay
// in one attempt for far longer than any task takes. It also spares them the
// minute after which asynq would recover them.
func (f *taskFleet) kill(victims ...*servers.Process) {
	for _, w := range victims {
		f.history.killedPIDs[w.PID()] = true
		w.Kill()
	}
	time.Sleep(200 * time.Millisecond) // for calls that were on their way
	before := f.attempts()
	time.Sleep(2 * time.Second)
	for id, attempt := range f.attempts() {
		if before[id] == attempt {
			f.history.killedWith[id] = true
			require.NoError(f.t, f.redis.ZAddXX(f.t.Context(), queuePrefix+"lease", redis.Z{Member: id, Score: 1}).Err())
		}
	}
	for _, w := range victims {
		w.Start()
	}
}

// attempts identifies the current attempt of each task that is in a slot.
func (f *taskFleet) attempts() map[string]string {
	ids, err := f.redis.LRange(f.t.Context(), queuePrefix+"active", 0, -1).Result()
	require.NoError(f.t, err)
	attempts := map[string]string{}
	for _, id := range ids {
		if attempt := f.redis.HGet(f.t.Context(), queuePrefix+"t:"+id, "joblock_attempt").Val(); attempt != "" {
			attempts[id] = attempt
		}
	}
	return attempts
}

// awaitWork returns when every worker process has run a task, and tasks are running now.
func (f *taskFleet) awaitWork() {
	before := len(f.readJournal())
	f.await("every worker had run a task", func() bool {
		served := map[int]bool{}
		for _, run := range f.readJournal()[before:] {
			served[run.PID] = true
		}
		return served[f.workers[0].PID()] && served[f.workers[1].PID()]
	})
}

// await also runs the tasks that it finds in the archive, as an operator would.
func (f *taskFleet) await(what string, done func() bool) {
	for began := time.Now(); !done(); time.Sleep(100 * time.Millisecond) {
		archived, _ := f.inspector.ListArchivedTasks("default")
		for _, info := range archived {
			f.history.charged = append(f.history.charged, info.ID)
			_ = f.inspector.RunTask("default", info.ID) // or it is found again
		}
		for _, w := range f.workers {
			require.True(f.t, w.Running(), w.Log())
		}
		if time.Since(began) > 2*waitTimeout {
			info, _ := f.inspector.GetQueueInfo("default")
			f.t.Fatalf("waited in vain until %s\n%+v\n%s\n%s", what, info, f.workers[0].Log(), f.workers[1].Log())
		}
	}
}

func (f *taskFleet) readJournal() (runs []taskRun) {
	file, err := os.Open(f.journal)
	require.NoError(f.t, err)
	defer func() { require.NoError(f.t, file.Close()) }()
	for decoder := json.NewDecoder(file); ; {
		var run taskRun
		err := decoder.Decode(&run)
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) { // a line may be half written
			return runs
		}
		require.NoError(f.t, err)
		runs = append(runs, run)
	}
}
