package holding

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"gorm.io/gorm"

	"github.com/joblock/joblock/gormlock"
	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/integration_test/setups"
	"github.com/joblock/joblock/locker"
)

const orderVar = "JOBLOCK_TEST_ORDER"

// A workerConfig is what a worker process is to do.
type workerConfig struct {
	Spec setups.Spec
	TTL  time.Duration
	Job  string

	File               string // a counter, or the signal to write
	Goroutines, Rounds int
	Ledger             setups.Spec
}

func startWorker(t *testing.T, o workerConfig) *servers.Process {
	text, err := json.Marshal(o)
	require.NoError(t, err)
	return servers.StartProcess(t, "worker", func() *exec.Cmd {
		cmd := exec.Command(os.Args[0])
		cmd.Env = append(os.Environ(), orderVar+"="+string(text))
		return cmd
	}, nil)
}

func awaitLine(t *testing.T, p *servers.Process, line string) {
	t.Helper()
	await(t, "the worker to say "+line, func() bool {
		running, log := p.Running(), p.Log()
		said := strings.Contains(log, line+"\n")
		require.True(t, said || running, "the worker exited: %s", log)
		return said
	})
}

func work(tb servers.TB, text string) {
	var o workerConfig
	err := json.Unmarshal([]byte(text), &o)
	if err == nil {
		l := o.Spec.Open(tb, locker.WithTTL(o.TTL))
		switch o.Job {
		case "hold":
			err = l.Do(context.Background(), key, func(ctx context.Context) error {
				fmt.Println("holding")
				<-ctx.Done()
				return nil
			})
		case "count":
			err = count(l, o)
		case "write":
			err = writeWhenTold(l, o.Ledger.Gorm(tb), o.File)
		}
	}
	if err != nil {
		tb.Fatalf("%v", err)
	}
}

// count adds to the number in a file by read-then-write, and prints each number
// that it draws. The file also has the last holder's fence.
func count(l *locker.Locker, o workerConfig) error {
	var g errgroup.Group
	draw := func(ctx context.Context) error {
		text, err := os.ReadFile(o.File)
		if err != nil {
			return err
		}
		var n, fence int64
		if _, err := fmt.Sscan(string(text), &n, &fence); err != nil {
			return fmt.Errorf("read %q, as if another were writing: %w", text, err)
		}
		lease, _ := locker.FromContext(ctx)
		if lease.Fence() <= fence {
			return fmt.Errorf("fence %d follows %d", lease.Fence(), fence)
		}
		fmt.Println(n + 1)
		f, err := os.OpenFile(o.File, os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		_, err = fmt.Fprintln(f, n+1, lease.Fence())
		return errors.Join(err, f.Close())
	}
	for range o.Goroutines {
		g.Go(func() error {
			for range o.Rounds {
				if err := l.Do(context.Background(), key, draw); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return g.Wait()
}

// writeWhenTold ignores its lease's context, as a careless job would.
func writeWhenTold(l *locker.Locker, db *gorm.DB, signal string) error {
	lease, err := l.Lock(context.Background(), key)
	if err != nil {
		return err
	}
	fmt.Println("holding")
	for {
		if _, err := os.Stat(signal); err == nil {
			break
		}
		time.Sleep(time.Millisecond)
	}
	fmt.Println("write refused:", errors.Is(bill(db, lease, "frozen"), locker.ErrLost))
	fmt.Println("unlock says lost:", errors.Is(lease.Unlock(), locker.ErrLost))
	return nil
}

func bill(db *gorm.DB, lease *locker.Lease, author string) error {
	return db.Transaction(func(tx *gorm.DB) error {
		if err := gormlock.Guard(tx, lease); err != nil {
			return err
		}
		return tx.Exec("INSERT INTO bills (author) VALUES (?)", author).Error
	})
}
