package main

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/tiered-go/tiered"
	"github.com/tiered-go/tiered/alert"
	"github.com/tiered-go/tiered/oteltiered"
)

func observeSuite(b *bench) {
	for _, c := range []memoryCase{
		{name: "deep: 1,000 tiers of 1", shape: tiers(1000, 1)},
		{name: "small: 3 tiers of 4", shape: tiers(3, 4)},
	} {
		b.measure(c.name, func(ctx context.Context) { c.observed(ctx, b) })
	}
	b.measure("a failure, in memory", func(ctx context.Context) { failureCost(ctx, b, "in memory", 20_000, newNode) })
	b.measure("a failure, on SQLite", func(ctx context.Context) {
		failureCost(ctx, b, "on SQLite", 1000, func(cfg tiered.Config, jobs ...tiered.Job) *node {
			dir, remove := tempDir()
			return onFile(ctx, dir, cfg, jobs...).then(remove)
		})
	})
}

// spanCounter stands where an exporter would, so that the figures hold the SDK's
// work and no network's.
type spanCounter struct{ atomic.Int64 }

func (*spanCounter) OnStart(context.Context, sdktrace.ReadWriteSpan) {}
func (c *spanCounter) OnEnd(sdktrace.ReadOnlySpan)                   { c.Add(1) }
func (*spanCounter) Shutdown(context.Context) error                  { return nil }
func (*spanCounter) ForceFlush(context.Context) error                { return nil }

func sendTo(send func(alert.Message)) alert.Config {
	return alert.Config{To: map[string]alert.Sender{"bench": alert.SenderFunc(func(_ context.Context, m alert.Message) error {
		send(m)
		return nil
	})}}
}

// observed times a task that succeeds, plainly and under each kind of watch.
func (c memoryCase) observed(ctx context.Context, b *bench) {
	l := c.shape.load()
	job := l.job("job")
	var messages atomic.Int64
	withAlerts := func() *node {
		n := newNode(tiered.Config{}, job)
		check(alert.Register(n.Scheduler, sendTo(func(alert.Message) { messages.Add(1) })))
		return n.start(ctx)
	}
	reader := sdkmetric.NewManualReader()
	meters := sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))
	withTelemetry := func(traces trace.TracerProvider) func() *node {
		return func() *node {
			s, stop, err := oteltiered.New(tiered.Config{}, oteltiered.Config{MeterProvider: meters, TracerProvider: traces})
			check(err)
			check(s.Register(job))
			return (&node{Scheduler: s}).then(stop).start(ctx)
		}
	}
	var spans spanCounter
	traces := func(sampler sdktrace.Sampler) *sdktrace.TracerProvider {
		return sdktrace.NewTracerProvider(sdktrace.WithSampler(sampler), sdktrace.WithSpanProcessor(&spans))
	}

	b.compare(comparison{name: c.name, unit: duration, rounds: 5},
		c.tiered(ctx, l, "tiered", ours, func() *node { return newNode(tiered.Config{}, job).start(ctx) }),
		c.tiered(ctx, l, "with alerts", variant, withAlerts),
		c.tiered(ctx, l, "with metrics", variant, withTelemetry(nil)),
		c.tiered(ctx, l, "with metrics, and traces not sampled", variant, withTelemetry(traces(sdktrace.NeverSample()))),
		c.tiered(ctx, l, "with metrics and traces", variant, withTelemetry(traces(sdktrace.AlwaysSample()))))

	var data metricdata.ResourceMetrics
	check(reader.Collect(ctx, &data))
	expect("messages about runs that succeeded", messages.Load(), 0)
	expect("spans and metrics were recorded", b.oursOnly || spans.Load() > 0 && len(data.ScopeMetrics) > 0, true)
}

// failureCost times a job that fails again and again, until its alerts have caught up.
func failureCost(ctx context.Context, b *bench, where string, failures int, open func(tiered.Config, ...tiered.Job) *node) {
	round := func(watch bool) float64 {
		var ran atomic.Int64
		n := open(tiered.Config{Logger: slog.New(slog.DiscardHandler)}, tiered.Job{Name: "job", Run: func(context.Context) error {
			if ran.Add(1) > int64(failures) {
				return nil
			}
			return errors.New("connection refused")
		}})
		defer n.close()
		messages := make(chan alert.Message, failures+1)
		if watch {
			check(alert.Register(n.Scheduler, sendTo(func(m alert.Message) { messages <- m })))
		}
		n.start(ctx)

		began := time.Now()
		for range failures {
			expect("the run failed", n.run(ctx, "job") != nil, true)
		}
		check(n.run(ctx, "job")) // the recovery's message brings all that was held
		for told := 0; watch && told != failures; {
			select {
			case m := <-messages:
				told += m.Counts.Failures
			case <-ctx.Done():
				check(ctx.Err())
			}
		}
		return float64(time.Since(began)) / float64(failures)
	}
	b.compare(comparison{name: "a run that fails, " + where, unit: duration, rounds: 3},
		side{"tiered", ours, func() float64 { return round(false) }},
		side{"with alerts", variant, func() float64 { return round(true) }})
}
