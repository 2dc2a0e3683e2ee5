package recipes

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/middleware/asynqlock"
	"github.com/joblock/joblock/schedule"
)

func TestOneRunAtATime(t *testing.T) {
	report, locks, mux := newWorker(t)
	mux.Handle("report", asynqlock.Singleton(locks)(report))
	report.enqueue("report", fields{Name: "task"}, fields{Name: "task"})
	report.await(1, 1)

	ctx, buildReport := t.Context(), func(ctx context.Context) error { return report.work(ctx, "function") }
	var function sync.WaitGroup
	var err error
	function.Go(func() {
		err = locks.Do(ctx, "report", buildReport)
	})
	time.Sleep(200 * time.Millisecond)
	assert.Equal(t, []string{"task"}, report.await(1, 1))
	report.finish()
	function.Wait()
	require.NoError(t, err)
	assert.ElementsMatch(t, []string{"task", "task", "function"}, report.await(0, 0))
}

func handleCharges(locks *locker.Locker, mux *asynq.ServeMux, charge asynq.Handler) asynq.MiddlewareFunc {
	type Charge struct{ Account string }

	perAccount := asynqlock.PerKey(locks, asynqlock.JSONKey(func(c Charge) string { return "account:" + c.Account }))
	mux.Handle("charge", perAccount(charge))
	return perAccount
}

func TestPerAccount(t *testing.T) {
	w, locks, mux := newWorker(t)
	handleCharges(locks, mux, w)
	w.enqueue("charge", fields{Name: "a", Account: "a"}, fields{Name: "a", Account: "a"}, fields{Name: "b", Account: "b"})
	assert.ElementsMatch(t, []string{"a", "b"}, w.await(2, 1))
	assert.Len(t, w.finish(), 3)
}

func TestInOrder(t *testing.T) {
	w, locks, mux := newWorker(t)
	handleCharges(locks, mux, w)
	ctx, rdb, account, names := t.Context(), w.rdb, "a", []string{"1", "2", "3", "4", "5", "6"}
	for _, name := range names {
		var err error
		payload := w.payload(fields{Name: name, Account: account})
		client := asynqlock.NewClientFromRedisClient(rdb)
		_, err = client.EnqueueInOrder(ctx, "account:"+account, asynq.NewTask("charge", payload))
		require.NoError(t, err)
	}
	assert.Equal(t, names, w.finish())
}

func TestTransfer(t *testing.T) {
	transfer, locks, mux := newWorker(t)
	handleCharges(locks, mux, transfer)
	type Transfer struct{ From, To string }

	bothAccounts := asynqlock.PerKeys(locks, asynqlock.JSONKeys(func(t Transfer) []string {
		return []string{"account:" + t.From, "account:" + t.To}
	}))
	mux.Handle("transfer", bothAccounts(transfer))

	transfer.enqueue("transfer", fields{From: "a", To: "b"}, fields{From: "b", To: "a"})
	transfer.await(1, 1)
	transfer.enqueue("charge", fields{Account: "b"})
	transfer.await(1, 2)
	assert.Len(t, transfer.finish(), 3)
}

func TestCloseAgainstPostings(t *testing.T) {
	w, locks, mux := newWorker(t)
	post, closeTheDay, perAccount := w, w, handleCharges(locks, mux, w)
	ledger := asynqlock.Key("ledger")
	besideOthers := asynqlock.PerKey(locks, ledger, locker.Shared())
	mux.Handle("post", besideOthers(perAccount(post)))
	mux.Handle("close", asynqlock.PerKey(locks, ledger)(closeTheDay))

	w.enqueue("post", fields{Name: "before", Account: "a"}, fields{Name: "before", Account: "b"})
	w.await(2, 0)
	w.enqueue("close", fields{Name: "close"})
	w.await(2, 1)
	w.enqueue("post", fields{Name: "after", Account: "c"})
	w.await(2, 2)
	assert.Equal(t, []string{"before", "before", "close", "after"}, w.finish())
}

func TestPartnersLimit(t *testing.T) {
	payout, locks, mux := newWorker(t)
	mux.Handle("payout", asynqlock.PerKey(locks, asynqlock.Key("partner"), locker.Limit(5))(payout))
	payout.enqueue("payout", make([]fields, 8)...)
	payout.await(5, 3)
	assert.Len(t, payout.finish(), 8)
}

func TestCollapsing(t *testing.T) {
	reindex, locks, mux := newWorker(t)
	mux.Handle("reindex", asynqlock.Collapse(locks, asynqlock.Key("search"))(reindex))
	for waiting := range 5 {
		reindex.enqueue("reindex", fields{})
		reindex.await(1, min(waiting, 1))
	}
	assert.Len(t, reindex.finish(), 2)
}

// The store is given the mark of a run some hours ago, in place of a downtime.
func TestInvoicesMissNoHour(t *testing.T) {
	w, locks, mux := newWorker(t)
	lastRun := time.Now().UTC().Truncate(time.Hour).Add(-30 * time.Hour)
	_, err := locks.Once(t.Context(), "asynq:schedule:invoices", lastRun, func(context.Context) error { return nil })
	require.NoError(t, err)
	var hours []string
	for hour := range 30 {
		hours = append(hours, lastRun.Add(time.Duration(hour+1)*time.Hour).Format(time.RFC3339))
	}
	sendInvoices := func(ctx context.Context, hour time.Time) error { return w.work(ctx, hour.Format(time.RFC3339)) }
	close(w.letGo)

	mux.HandleFunc("invoice", func(ctx context.Context, _ *asynq.Task) error {
		hour, ok := asynqlock.Tick(ctx)
		if !ok {
			return errors.New("not a scheduled task")
		}
		return sendInvoices(ctx, hour)
	})
	rdb := w.rdb
	var billed []string
	run := func() error {
		hourly := asynqlock.NewSchedulerFromRedisClient(locks, rdb, nil, schedule.EveryTick(), schedule.CatchUp(7*24*time.Hour))
		if _, err := hourly.Register("0 * * * *", asynq.NewTask("invoice", nil), asynqlock.Named("invoices")); err != nil {
			return err
		}
		if err := hourly.Start(); err != nil {
			return err
		}
		defer hourly.Shutdown()
		for end := time.Now().Add(patience); len(billed) < len(hours) && time.Now().Before(end); {
			billed = w.await(0, 0)
		}
		return nil
	}
	require.NoError(t, run())
	slices.Sort(billed)
	assert.Equal(t, hours, billed[:min(len(billed), len(hours))]) // another hour may have begun
}

func TestMigration(t *testing.T) {
	_, locks, _ := newWorker(t)
	ctx, version, applied := t.Context(), 0, 0
	migrate := func(ctx context.Context) error {
		if version == 0 {
			time.Sleep(50 * time.Millisecond)
			version, applied = 1, applied+1
		}
		return ctx.Err()
	}
	var replicas sync.WaitGroup
	errs := make([]error, 3)
	for i := range errs {
		replicas.Go(func() {
			var err error
			defer func() { errs[i] = err }()
			err = locks.Do(ctx, "db:migrate", migrate)
		})
	}
	replicas.Wait()
	require.NoError(t, errors.Join(errs...))
	assert.Equal(t, 1, applied)
}
