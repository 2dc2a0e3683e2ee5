package otellock

import (
	"context"
	"strconv"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/joblock/joblock/locker"
)

// traceWait makes the span when the wait is over, so that nothing is kept for
// a caller while it waits.
func (o *Observer) traceWait(ctx context.Context, e locker.Event) {
	now, outcome := time.Now(), waitOutcome(e)
	_, span := o.tracer.Start(ctx, "joblock.wait", trace.WithTimestamp(now.Add(-e.Duration)))
	if span.IsRecording() {
		span.SetAttributes(append(leaseAttributes(e), outcomeKey.String(outcome))...)
		if outcome == failure {
			span.SetStatus(codes.Error, exportable(e.Err.Error()))
		}
	}
	span.End(trace.WithTimestamp(now))
}

// traceLoss notes the loss on the holder's own span.
func traceLoss(ctx context.Context, e locker.Event) {
	trace.SpanFromContext(ctx).AddEvent("joblock.loss",
		trace.WithAttributes(append(leaseAttributes(e), causeKey.String(lossCause(e)))...))
}

func leaseAttributes(e locker.Event) []attribute.KeyValue {
	attrs := []attribute.KeyValue{attribute.String("joblock.key", exportable(e.Key))}
	if e.Fence != 0 { // as text: trace viewers round numbers above 2^53
		attrs = append(attrs, attribute.String("joblock.fence", strconv.FormatInt(e.Fence, 10)))
	}
	return attrs
}
