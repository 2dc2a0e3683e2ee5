package scheduletest

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"syscall"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/internal/storeurl"
	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/middleware/asynqlock"
	"github.com/joblock/joblock/schedule"
)

const configVariable = "JOBLOCK_SCHEDULETEST_CONFIG"

// A replicaConfig tells a copy of the test binary which replica to be.
type replicaConfig struct {
	Store, Queues string
	Name, Spec    string
	Zone          string // its TZ
	TTL           time.Duration
	Enqueue       bool          // be an asynq scheduler, and not run a plain job
	Work          time.Duration // how long the plain job takes
}

// A note is a line in a job's journal, a list in Redis.
type note struct {
	What string // "ready", "start" or "done"
	PID  int
	Tick time.Time
}

func runReplica(encoded string) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	var o replicaConfig
	if err := json.Unmarshal([]byte(encoded), &o); err != nil {
		return err
	}
	location, err := storeurl.Parse(o.Store)
	if err != nil {
		return err
	}
	store, _, err := location.Open()
	if err != nil {
		return err
	}
	locks, err := locker.Open(ctx, store, locker.WithTTL(o.TTL))
	if err != nil {
		return err
	}
	client := redis.NewClient(&redis.Options{Addr: o.Queues})
	write := func(what string, tick time.Time) error {
		line, err := json.Marshal(note{what, os.Getpid(), tick.UTC()})
		return errors.Join(err, client.RPush(context.Background(), o.Name, line).Err())
	}

	if o.Enqueue {
		s := asynqlock.NewSchedulerFromRedisClient(locks, client, &asynq.SchedulerOpts{
			// Each enqueue is noted, since asynq may hide a second one behind the task's ID.
			PostEnqueueFunc: func(info *asynq.TaskInfo, err error) {
				if err == nil {
					err = client.RPush(context.Background(), o.Name+":enqueued", info.ID).Err()
				}
				if err != nil {
					panic(err)
				}
			},
		})
		far := time.Date(2100, 1, 1, 0, 0, 0, 0, time.UTC).Local()
		_, err := s.Register(o.Spec, asynq.NewTask(o.Name, nil), asynq.Queue(o.Name), asynq.Deadline(far))
		if err := errors.Join(err, s.Start(), write("ready", time.Now())); err != nil {
			return err
		}
		<-ctx.Done()
		s.Shutdown()
		return locks.Close()
	}

	s := schedule.New(locks)
	err = s.Add(o.Name, o.Spec, func(ctx context.Context, tick time.Time) error {
		if err := write("start", tick); err != nil {
			return err
		}
		select {
		case <-time.After(o.Work):
			return write("done", tick)
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	if err := errors.Join(err, write("ready", time.Now())); err != nil {
		return err
	}
	return errors.Join(s.Run(ctx), locks.Close())
}

// startReplica returns once the process is ready, as does each later Start of it.
func startReplica(t *testing.T, o replicaConfig) *servers.Process {
	o.Queues = queues.Addr
	encoded, err := json.Marshal(o)
	require.NoError(t, err)
	self, err := os.Executable()
	require.NoError(t, err)
	var cmd *exec.Cmd
	p := servers.StartProcess(t, "replica", func() *exec.Cmd {
		cmd = exec.Command(self)
		cmd.Env = append(os.Environ(), configVariable+"="+string(encoded), "TZ="+o.Zone, "GORACE=atexit_sleep_ms=0 halt_on_error=1")
		return cmd
	}, func() error {
		if !slices.ContainsFunc(journal(t, o.Name, "ready"), func(n note) bool { return n.PID == cmd.Process.Pid }) {
			return errors.New("not ready")
		}
		return nil
	})
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(p.Log())
		}
	})
	return p
}

func stopCleanly(t *testing.T, p *servers.Process) {
	p.Stop()
	require.NoError(t, p.Wait())
}

// journal returns a job's notes of these kinds, in order.
func journal(t *testing.T, name string, kinds ...string) (notes []note) {
	lines, err := queues.Admin.LRange(t.Context(), name, 0, -1).Result()
	require.NoError(t, err)
	for _, line := range lines {
		var n note
		require.NoError(t, json.Unmarshal([]byte(line), &n))
		if slices.Contains(kinds, n.What) {
			notes = append(notes, n)
		}
	}
	return notes
}

func awaitNotes(t *testing.T, name, kind string, n int) []note {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		if notes := journal(t, name, kind); len(notes) >= n {
			return notes
		}
		require.True(t, time.Now().Before(deadline), "fewer than %d %q in %v", n, kind, journal(t, name, "start", "done"))
	}
}
