package otellock

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel/attribute"

	"github.com/joblock/joblock/locker"
)

const (
	outcomeKey attribute.Key = "outcome"
	causeKey   attribute.Key = "cause"

	failure = "error"

	expired     = "expired"
	revoked     = "revoked"
	heldTooLong = "held_too_long"
)

func waitOutcome(e locker.Event) string {
	switch {
	case e.Kind == locker.EventGrant:
		return "granted"
	case e.Kind == locker.EventSkip:
		return "skipped"
	case errors.Is(e.Err, locker.ErrBusy):
		return "busy"
	case errors.Is(e.Err, context.Canceled), errors.Is(e.Err, locker.ErrClosed):
		return "canceled"
	}
	return failure
}

func lossCause(e locker.Event) string {
	switch {
	case errors.Is(e.Err, locker.ErrRevoked):
		return revoked
	case errors.Is(e.Err, locker.ErrHeldTooLong):
		return heldTooLong
	}
	return expired
}

func jobOutcome(e locker.Event) string {
	switch {
	case e.Err == nil:
		return "ok"
	case errors.Is(e.Err, locker.ErrLost):
		return "lost"
	}
	return failure
}

func tickOutcome(e locker.Event) string {
	switch {
	case e.Ran && e.Err == nil:
		return "ran"
	case e.Ran:
		return "failed"
	case e.Err == nil:
		return "not_run"
	}
	return failure
}
