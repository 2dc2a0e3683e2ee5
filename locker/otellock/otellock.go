// Package otellock reports what a Locker does as OpenTelemetry metrics, and
// each wait for a key as a span. It sees one process only: sum over the fleet.
//
// Keys are never metric attributes, since there may be millions of them. Use
// [WithJobName] to sort them into a few jobs.
//
//	joblock.waiting        callers that wait for a key now
//	joblock.held           leases held now
//	joblock.wait.duration  by outcome: granted, skipped, busy, canceled, error
//	joblock.hold.duration
//	joblock.job.duration   by outcome: ok, lost, error
//	joblock.skips
//	joblock.losses         by cause: expired, revoked, held_too_long
//	joblock.ticks          by outcome: ran, failed, not_run, error
//	joblock.ticks.missed   ticks of scheduled jobs that were not run
//	joblock.tick.last      the Unix time of the tick that this process last ran without error
//	joblock.store.errors
//
// An asynqlock.Server adds these, by joblock.queue. They describe the whole
// queue, so take their maximum over the fleet.
//
//	joblock.backlog.tasks   tasks that wait for a key or for their turn
//	joblock.backlog.age     how long the oldest of them has waited
//	joblock.backlog.halted  keys that an archived task has halted
package otellock

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"unicode/utf8"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/joblock/joblock/locker"
)

const scope = "github.com/joblock/joblock/locker/otellock"

// An Observer is a [locker.Observer]. Several Lockers may share one.
type Observer struct {
	instruments
	tracer  trace.Tracer
	jobName func(key string) string
}

// An Option configures [New].
type Option func(*config)

type config struct {
	meters  metric.MeterProvider
	tracers trace.TracerProvider
	jobName func(key string) string
}

// WithMeterProvider sets where metrics go. The default is the global provider.
func WithMeterProvider(p metric.MeterProvider) Option { return func(c *config) { c.meters = p } }

// WithTracerProvider sets where spans go. The default is the global provider.
func WithTracerProvider(p trace.TracerProvider) Option { return func(c *config) { c.tracers = p } }

// WithJobName gives metrics the attribute joblock.job, whose value is name(key).
// Each value makes new time series, so name must have few results. It must give
// the same one for a key every time, and be quick and safe for concurrent use.
// An empty result leaves the attribute out. The counts of losses, missed
// ticks and store errors never have it, so that they can start at zero.
func WithJobName(name func(key string) string) Option { return func(c *config) { c.jobName = name } }

// New returns an Observer for [locker.WithObserver].
func New(opts ...Option) (*Observer, error) {
	c := config{meters: otel.GetMeterProvider(), tracers: otel.GetTracerProvider()}
	for _, opt := range opts {
		opt(&c)
	}
	if c.meters == nil || c.tracers == nil {
		return nil, errors.New("otellock: a provider is nil; leave the option out to use the global one")
	}
	in, err := newInstruments(c.meters.Meter(scope))
	if err != nil {
		return nil, fmt.Errorf("otellock: %w", err)
	}
	in.startAlarmsAtZero(context.Background())
	return &Observer{instruments: in, tracer: c.tracers.Tracer(scope), jobName: c.jobName}, nil
}

// Observe records e.
func (o *Observer) Observe(ctx context.Context, e locker.Event) {
	var job []attribute.KeyValue
	if o.jobName != nil && e.Key != "" {
		if name := o.jobName(e.Key); name != "" {
			job = []attribute.KeyValue{attribute.String("joblock.job", exportable(name))}
		}
	}
	o.measure(ctx, e, job)
	switch e.Kind {
	case locker.EventGrant, locker.EventSkip, locker.EventGiveUp:
		o.traceWait(ctx, e)
	case locker.EventLoss:
		traceLoss(ctx, e)
	}
}

// exportable quotes text that is not UTF-8, for which OTLP would drop a whole
// batch and Prometheus a whole series.
func exportable(s string) string {
	if utf8.ValidString(s) {
		return s
	}
	return strconv.Quote(s)
}
