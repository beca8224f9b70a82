// Warehouse loads orders, customers and stock from three SQLite sources into a report, in real SQL.
//
//	go run ./examples/warehouse                        load once; print the timeline and the report
//	go run ./examples/warehouse -dir data              keep the files, so the next load takes only what is new
//	go run ./examples/warehouse -cron '*/5 * * * * *'  load on a schedule until Ctrl-C
//	go run ./examples/warehouse -serve                 open the dashboard, with history to look at
//
// The job is in load.go. With -dir, kill the program at any moment and start it again: the load resumes.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"io"
	"log"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/tiered-go/tiered"
	"github.com/tiered-go/tiered/sqlite"
)

type options struct {
	dir, cron, addr string
	serve           bool
	past            time.Duration
	history         int
}

func main() {
	o := options{history: 24}
	flag.StringVar(&o.dir, "dir", "", "keep the databases in this `folder` (default: a temporary one)")
	flag.StringVar(&o.cron, "cron", "", "stay up and load on this `schedule`")
	flag.BoolVar(&o.serve, "serve", false, "stay up and serve the dashboard")
	flag.StringVar(&o.addr, "addr", "127.0.0.1:0", "the `address` for -serve; port 0 is any free one")
	flag.DurationVar(&o.past, "past", 48*time.Hour, "how much trade new sources begin with")
	flag.Parse()
	log.SetFlags(0)
	if flag.NArg() > 0 {
		log.Fatalf("unexpected argument %q; put a cron expression in quotes", flag.Arg(0))
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, o, os.Stdout)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, o options, stdout io.Writer) (err error) {
	out := log.New(stdout, "", 0) // safe from several goroutines
	if o.dir == "" {
		if o.dir, err = os.MkdirTemp("", "warehouse"); err != nil {
			return err
		}
		defer os.RemoveAll(o.dir)
	}
	f, err := createFiles(ctx, o.dir)
	if err != nil {
		return err
	}
	store, err := sqlite.Open(ctx, filepath.Join(o.dir, "tiered.db"))
	if err != nil {
		return err
	}
	defer store.Close()
	s, err := tiered.New(tiered.Config{
		Store: store,
		Pools: pools,
		// A failed attempt is printed with the progress, so the log is left for worse.
		Logger: slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError})),
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Shutdown(context.WithoutCancel(ctx))) }()

	w := warehouse{files: f, past: o.past, connect: flakyCRM}
	if o.serve {
		o.cron = cmp.Or(o.cron, "* * * * *")
		return serve(ctx, s, w, o, out)
	}
	if err := s.Register(w.job(o.cron)); err != nil {
		return err
	}
	s.Subscribe(progress(out))
	if o.cron != "" {
		out.Printf("Loading on the schedule %q. Stop with Ctrl-C.", o.cron)
		return s.Serve(ctx)
	}

	// Start resumes a load that was cut off, and MaxConcurrent makes this one wait for it.
	if err := s.Start(ctx); err != nil {
		return err
	}
	id, err := s.Run(ctx, jobName)
	if id == 0 || ctx.Err() != nil {
		return err
	}
	// Shutdown waits for the subscriber, so the last of the progress is printed before the timeline.
	return errors.Join(err, s.Shutdown(ctx), printRun(ctx, s, id, out))
}
