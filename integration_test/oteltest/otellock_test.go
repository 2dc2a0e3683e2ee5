// Package oteltest checks otellock with OpenTelemetry's SDK and Prometheus, which
// the library itself does not depend on.
package oteltest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	otelprom "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/locker/memlock"
	"github.com/joblock/joblock/locker/otellock"
)

type observed struct {
	*locker.Locker
	observer *otellock.Observer
	registry *prometheus.Registry
	tracers  *trace.TracerProvider
	spans    *tracetest.SpanRecorder
}

func observe(t *testing.T, opts ...otellock.Option) observed {
	o := observed{registry: prometheus.NewRegistry(), spans: tracetest.NewSpanRecorder()}
	exporter, err := otelprom.New(otelprom.WithRegisterer(o.registry), otelprom.WithoutScopeInfo(), otelprom.WithoutTargetInfo())
	require.NoError(t, err)
	o.tracers = trace.NewTracerProvider(trace.WithSpanProcessor(o.spans))
	o.observer, err = otellock.New(append(opts,
		otellock.WithMeterProvider(metric.NewMeterProvider(metric.WithReader(exporter))), otellock.WithTracerProvider(o.tracers))...)
	require.NoError(t, err)
	o.Locker, err = locker.Open(t.Context(), memlock.New(), locker.WithObserver(o.observer), locker.WithLogger(slog.New(slog.DiscardHandler)))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, o.Close()) })
	return o
}

// scrape maps "name label-value ..." to the series' value, or a histogram's sum.
func (o observed) scrape(t *testing.T) map[string]float64 {
	families, err := o.registry.Gather()
	require.NoError(t, err)
	values := map[string]float64{}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			name := strings.TrimPrefix(family.GetName(), "joblock_")
			for _, label := range m.GetLabel() {
				name += " " + label.GetValue()
			}
			values[name] = m.GetCounter().GetValue() + m.GetGauge().GetValue() + m.GetHistogram().GetSampleSum()
		}
	}
	return values
}

func nothing(context.Context) error { return nil }

func untilStopped(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestEachWayAWaitEndsIsTimedAndLeavesNoWaiter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o, ctx := observe(t), t.Context()
		lease, err := o.Lock(ctx, "k")
		require.NoError(t, err)
		cancelled, cancel := context.WithCancel(ctx)
		time.AfterFunc(3*time.Second, cancel)
		go func() {
			assert.NoError(t, o.Do(ctx, "k", nothing, locker.SkipIfBusy(), locker.WaitAtMost(time.Second)))
		}()
		go func() { assert.ErrorIs(t, o.Do(ctx, "k", nothing, locker.WaitAtMost(2*time.Second)), locker.ErrBusy) }()
		go func() { assert.ErrorIs(t, o.Do(cancelled, "k", nothing), context.Canceled) }()
		go func() { assert.NoError(t, o.Do(ctx, "k", nothing)) }()
		synctest.Wait()
		assert.Subset(t, o.scrape(t), map[string]float64{"waiting": 4, "held": 1})

		time.Sleep(4 * time.Second)
		require.NoError(t, lease.Unlock())
		synctest.Wait()
		assert.Subset(t, o.scrape(t), map[string]float64{
			"waiting": 0, "held": 0, "skips_total": 1, "hold_duration_seconds": 4,
			"wait_duration_seconds skipped": 1, "wait_duration_seconds busy": 2,
			"wait_duration_seconds canceled": 3, "wait_duration_seconds granted": 4,
		})
	})
}

func TestLossesAreCountedByCauseAndNotedOnTheHoldersSpan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := observe(t)
		ctx, span := o.tracers.Tracer("test").Start(t.Context(), "job")
		require.Error(t, o.Do(ctx, "k", untilStopped, locker.HoldAtMost(time.Minute)))
		synctest.Wait()
		span.End()
		events := o.spans.Ended()[1].Events()
		require.Len(t, events, 1)
		assert.Contains(t, events[0].Attributes, attribute.String("cause", "held_too_long"))

		require.Error(t, o.Do(t.Context(), "k", func(ctx context.Context) error {
			require.NoError(t, o.Revoke(ctx, "k"))
			return untilStopped(ctx)
		}))
		synctest.Wait()
		assert.Subset(t, o.scrape(t), map[string]float64{
			"losses_total held_too_long": 1, "losses_total revoked": 1, "losses_total expired": 0,
			"job_duration_seconds lost": 60, "held": 0,
		})
	})
}

func TestOnlyATickThatSucceededIsTheLastOne(t *testing.T) {
	o, tick := observe(t), time.Now().Add(-time.Hour)
	once := func(tick time.Time, result error) {
		_, _ = o.Once(t.Context(), "k", tick, func(context.Context) error { return result })
	}
	once(tick, nil)
	once(tick, nil)
	once(tick.Add(time.Minute), errors.New("failed"))
	once(tick.AddDate(1, 0, 0), nil)
	assert.Subset(t, o.scrape(t), map[string]float64{
		"ticks_total ran": 1, "ticks_total not_run": 1, "ticks_total failed": 1, "ticks_total error": 1,
		"tick_last_seconds": float64(tick.Unix()),
	})
}

func TestKeysMakeNoSeries(t *testing.T) {
	o := observe(t)
	require.NoError(t, o.Do(t.Context(), "first", nothing))
	series := len(o.scrape(t))
	for i := range 100 {
		require.NoError(t, o.Do(t.Context(), fmt.Sprint(i), nothing))
	}
	assert.Len(t, o.scrape(t), series)
}

func TestBytesThatAreNotUTF8AreExportedQuoted(t *testing.T) {
	o := observe(t, otellock.WithJobName(func(key string) string { return key }))
	require.NoError(t, o.Do(t.Context(), "a\xff", nothing))
	assert.Contains(t, o.scrape(t), `held "a\xff"`)
	assert.Contains(t, o.spans.Ended()[0].Attributes(), attribute.String("joblock.key", `"a\xff"`))
}

func TestSpanCoversTheWaitUnderTheCallersSpan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := observe(t)
		lease, err := o.Lock(t.Context(), "k")
		require.NoError(t, err)
		time.AfterFunc(5*time.Second, func() { assert.NoError(t, lease.Unlock()) })
		ctx, parent := o.tracers.Tracer("test").Start(t.Context(), "job")
		began := time.Now()
		require.NoError(t, o.Do(ctx, "k", func(context.Context) error { time.Sleep(time.Minute); return nil }))

		span := o.spans.Ended()[1]
		assert.Equal(t, parent.SpanContext(), span.Parent())
		assert.Equal(t, began, span.StartTime())
		assert.Equal(t, began.Add(5*time.Second), span.EndTime())
	})
}

func TestAnOutageIsAnErrorAndABusyKeyIsNot(t *testing.T) {
	o, down := observe(t), errors.New("down \xff")
	o.observer.Observe(t.Context(), locker.Event{Kind: locker.EventStoreError, Err: down})
	o.observer.Observe(t.Context(), locker.Event{Kind: locker.EventGiveUp, Key: "k", Err: down})
	o.observer.Observe(t.Context(), locker.Event{Kind: locker.EventGiveUp, Key: "k", Err: locker.ErrBusy})
	assert.Subset(t, o.scrape(t), map[string]float64{"store_errors_total": 1, "wait_duration_seconds error": 0})
	assert.Equal(t, trace.Status{Code: codes.Error, Description: `"down \xff"`}, o.spans.Ended()[0].Status())
	assert.Equal(t, codes.Unset, o.spans.Ended()[1].Status().Code)
}

func TestANilProviderIsRefused(t *testing.T) {
	_, err := otellock.New(otellock.WithMeterProvider(nil))
	assert.ErrorContains(t, err, "provider is nil")
}

func TestBacklogIsGaugedByQueue(t *testing.T) {
	o := observe(t)
	o.Observe(t.Context(), locker.Event{Kind: locker.EventBacklog, Queue: "mail", Waiting: 9, Duration: time.Minute})
	o.Observe(t.Context(), locker.Event{Kind: locker.EventBacklog, Queue: "mail"})
	o.Observe(t.Context(), locker.Event{Kind: locker.EventBacklog, Queue: "billing", Waiting: 7, Duration: 1500 * time.Millisecond, Halted: 2})
	assert.Subset(t, o.scrape(t), map[string]float64{
		"backlog_tasks billing": 7, "backlog_age_seconds billing": 1.5, "backlog_halted billing": 2,
		"backlog_tasks mail": 0, "backlog_age_seconds mail": 0, "backlog_halted mail": 0,
	})
}

func TestMissedTicksAreCountedFromZero(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := observe(t)
		assert.Contains(t, o.scrape(t), "ticks_missed_total")
		o.Observe(t.Context(), locker.Event{Kind: locker.EventMissed, Key: "k", Missed: 3})
		assert.Subset(t, o.scrape(t), map[string]float64{"ticks_missed_total": 3})
	})
}
