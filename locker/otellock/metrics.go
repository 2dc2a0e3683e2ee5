package otellock

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/joblock/joblock/locker"
)

// seconds are the histograms' bounds, from one round trip to a nightly job.
var seconds = []float64{.001, .005, .025, .1, .25, 1, 2.5, 10, 30, 60, 300, 900, 3600, 14400}

type instruments struct {
	waiting, held                             metric.Int64UpDownCounter
	waitTime, holdTime, jobTime               metric.Float64Histogram
	skips, losses, ticks, missed, storeErrors metric.Int64Counter
	lastTick, backlog, halted                 metric.Int64Gauge
	backlogAge                                metric.Float64Gauge
}

func newInstruments(m metric.Meter) (instruments, error) {
	var errs []error
	level := func(name, unit, about string) metric.Int64UpDownCounter {
		i, err := m.Int64UpDownCounter(name, metric.WithUnit(unit), metric.WithDescription(about))
		errs = append(errs, err)
		return i
	}
	count := func(name, unit, about string) metric.Int64Counter {
		i, err := m.Int64Counter(name, metric.WithUnit(unit), metric.WithDescription(about))
		errs = append(errs, err)
		return i
	}
	duration := func(name, about string) metric.Float64Histogram {
		i, err := m.Float64Histogram(name, metric.WithUnit("s"), metric.WithDescription(about), metric.WithExplicitBucketBoundaries(seconds...))
		errs = append(errs, err)
		return i
	}
	gauge := func(name, unit, about string) metric.Int64Gauge {
		i, err := m.Int64Gauge(name, metric.WithUnit(unit), metric.WithDescription(about))
		errs = append(errs, err)
		return i
	}
	backlogAge, err := m.Float64Gauge("joblock.backlog.age", metric.WithUnit("s"),
		metric.WithDescription("Time that the oldest waiting task of an asynq queue has waited."))
	in := instruments{
		waiting:     level("joblock.waiting", "{caller}", "Callers that wait for a key."),
		held:        level("joblock.held", "{lease}", "Leases held."),
		waitTime:    duration("joblock.wait.duration", "Time from asking for a key to the outcome."),
		holdTime:    duration("joblock.hold.duration", "Time from a grant to its release."),
		jobTime:     duration("joblock.job.duration", "Time that a job ran under a lease."),
		skips:       count("joblock.skips", "{job}", "Jobs skipped because their key was busy."),
		losses:      count("joblock.losses", "{lease}", "Leases that ended before their holder unlocked."),
		ticks:       count("joblock.ticks", "{tick}", "Calls of Once."),
		missed:      count("joblock.ticks.missed", "{tick}", "Ticks of scheduled jobs that were not run."),
		storeErrors: count("joblock.store.errors", "{error}", "Failed calls to the store."),
		lastTick:    gauge("joblock.tick.last", "s", "Unix time of the tick that this process last ran without error."),
		backlog:     gauge("joblock.backlog.tasks", "{task}", "Tasks of an asynq queue that wait for a key or for their turn."),
		halted:      gauge("joblock.backlog.halted", "{key}", "Keys of an asynq queue that an archived task has halted."),
		backlogAge:  backlogAge,
	}
	return in, errors.Join(append(errs, err)...)
}

// startAlarmsAtZero is for alerts on an increase, which would miss the first
// fault in a series that is born at 1.
func (in *instruments) startAlarmsAtZero(ctx context.Context) {
	in.storeErrors.Add(ctx, 0)
	in.missed.Add(ctx, 0)
	for _, cause := range []string{expired, revoked, heldTooLong} {
		in.losses.Add(ctx, 0, metric.WithAttributes(causeKey.String(cause)))
	}
}

func (in *instruments) measure(ctx context.Context, e locker.Event, job []attribute.KeyValue) {
	plain := metric.WithAttributes(job...)
	with := func(more attribute.KeyValue) metric.MeasurementOption {
		return metric.WithAttributes(append(job, more)...)
	}
	switch e.Kind {
	case locker.EventWait:
		in.waiting.Add(ctx, 1, plain)
	case locker.EventGrant, locker.EventSkip, locker.EventGiveUp:
		in.waiting.Add(ctx, -1, plain)
		in.waitTime.Record(ctx, e.Duration.Seconds(), with(outcomeKey.String(waitOutcome(e))))
		switch e.Kind {
		case locker.EventGrant:
			in.held.Add(ctx, 1, plain)
		case locker.EventSkip:
			in.skips.Add(ctx, 1, plain)
		}
	case locker.EventRelease:
		in.held.Add(ctx, -1, plain)
		in.holdTime.Record(ctx, e.Duration.Seconds(), plain)
	case locker.EventLoss:
		in.losses.Add(ctx, 1, metric.WithAttributes(causeKey.String(lossCause(e))))
	case locker.EventJob:
		in.jobTime.Record(ctx, e.Duration.Seconds(), with(outcomeKey.String(jobOutcome(e))))
	case locker.EventTick:
		in.ticks.Add(ctx, 1, with(outcomeKey.String(tickOutcome(e))))
		if e.Ran && e.Err == nil {
			in.lastTick.Record(ctx, e.Tick.Unix(), plain)
		}
	case locker.EventMissed:
		in.missed.Add(ctx, e.Missed)
	case locker.EventStoreError:
		in.storeErrors.Add(ctx, 1)
	case locker.EventBacklog:
		queue := with(attribute.String("joblock.queue", exportable(e.Queue)))
		in.backlog.Record(ctx, int64(e.Waiting), queue)
		in.backlogAge.Record(ctx, e.Duration.Seconds(), queue)
		in.halted.Record(ctx, int64(e.Halted), queue)
	}
}
