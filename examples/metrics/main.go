// Command metrics serves a scheduler's metrics to Prometheus. One of its two jobs
// always fails, so that the first rule in rules.yml has something to fire on.
//
//	go run . &
//	prometheus --config.file=prometheus.yml
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"
	"golang.org/x/sync/errgroup"

	"github.com/tiered-go/tiered"
	"github.com/tiered-go/tiered/oteltiered"
)

func main() {
	addr := flag.String("addr", "127.0.0.1:9464", "where to serve /metrics")
	flag.Parse()
	listener, err := net.Listen("tcp", *addr)
	if err != nil {
		log.Fatal(err)
	}
	log.Printf("metrics at http://%s/metrics", listener.Addr())

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := serve(ctx, listener); err != nil {
		log.Fatal(err)
	}
}

func serve(ctx context.Context, listener net.Listener) error {
	registry := prometheus.NewRegistry()
	exporter, err := otelprometheus.New(otelprometheus.WithRegisterer(registry), otelprometheus.WithoutScopeInfo())
	if err != nil {
		return err
	}
	s, stop, err := oteltiered.New(tiered.Config{}, oteltiered.Config{
		MeterProvider: metric.NewMeterProvider(metric.WithReader(exporter)),
	})
	if err != nil {
		return err
	}
	defer stop()

	often := []tiered.Schedule{{Every: 5 * time.Second, InitialDelay: time.Millisecond}}
	err = s.Register(
		tiered.Job{Name: "orders", Schedules: often, Tasks: []tiered.Task{
			{Name: "extract", Tier: 1, Run: work},
			{Name: "load", Tier: 2, Run: work},
		}},
		tiered.Job{Name: "invoices", Schedules: often, Run: func(context.Context) error {
			return errors.New("the printer is on fire")
		}},
	)
	if err != nil {
		return err
	}

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}

	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error {
		defer server.Close()
		return s.Serve(ctx)
	})
	g.Go(func() error {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
	return g.Wait()
}

func work(context.Context) error {
	time.Sleep(30 * time.Millisecond)
	return nil
}
