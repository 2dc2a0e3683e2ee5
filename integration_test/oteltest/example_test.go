package oteltest

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	otelprom "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"

	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/locker/memlock"
	"github.com/joblock/joblock/locker/otellock"
)

func Example_prometheus() {
	registry := prometheus.NewRegistry()
	exporter, err := otelprom.New(otelprom.WithRegisterer(registry), otelprom.WithoutScopeInfo())
	if err != nil {
		log.Fatal(err)
	}
	metrics := promhttp.HandlerFor(registry, promhttp.HandlerOpts{}) // serve this at /metrics

	observer, err := otellock.New(
		otellock.WithMeterProvider(metric.NewMeterProvider(metric.WithReader(exporter))),
		otellock.WithJobName(func(key string) string {
			job, _, _ := strings.Cut(key, ":") // "invoice:42" is the job "invoice"
			return job
		}),
	)
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()
	locks, err := locker.Open(ctx, memlock.New(), locker.WithObserver(observer))
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = locks.Close() }()

	for _, key := range []string{"invoice:41", "invoice:42"} {
		if err := locks.Do(ctx, key, func(context.Context) error { return nil }); err != nil {
			log.Print(err)
		}
	}

	scrape := httptest.NewRecorder()
	metrics.ServeHTTP(scrape, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for line := range strings.Lines(scrape.Body.String()) {
		if strings.HasPrefix(line, "joblock_") && !strings.Contains(line, "_bucket") && !strings.Contains(line, "_sum") {
			fmt.Print(line)
		}
	}
	// Output:
	// joblock_held{joblock_job="invoice"} 0
	// joblock_hold_duration_seconds_count{joblock_job="invoice"} 2
	// joblock_job_duration_seconds_count{joblock_job="invoice",outcome="ok"} 2
	// joblock_losses_total{cause="expired"} 0
	// joblock_losses_total{cause="held_too_long"} 0
	// joblock_losses_total{cause="revoked"} 0
	// joblock_store_errors_total 0
	// joblock_ticks_missed_total 0
	// joblock_wait_duration_seconds_count{joblock_job="invoice",outcome="granted"} 2
	// joblock_waiting{joblock_job="invoice"} 0
}
