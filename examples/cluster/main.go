// Cluster starts three nodes, kills the one that has a run, and shows another carry
// on from the last checkpoint. It uses the PostgreSQL that DATABASE_URL names, or
// else starts a throwaway one.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tiered-go/tiered"
	"github.com/tiered-go/tiered/postgres"
)

func main() {
	lease := flag.Duration("lease", 10*time.Second, "how long a node may go unheard")
	node := flag.String("node", "", "be a node, in this `schema`")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	var err error
	if *node != "" {
		go func() { // a node ends with the program that started it
			_, _ = io.Copy(io.Discard, os.Stdin)
			stop()
		}()
		err = join(ctx, os.Getenv("DATABASE_URL"), postgres.Config{Schema: *node, Lease: *lease}, serve)
	} else {
		err = show(ctx, *lease)
	}
	if err != nil {
		log.Fatal(err)
	}
}

// join calls use with a scheduler that is a node of the cluster.
func join(ctx context.Context, url string, cfg postgres.Config, use func(context.Context, *tiered.Scheduler) error) error {
	pool, err := pgxpool.New(ctx, url)
	if err != nil {
		return err
	}
	defer pool.Close()
	store, err := postgres.Open(ctx, pool, cfg)
	if err != nil {
		return err
	}
	defer store.Close()
	s, err := tiered.New(tiered.Config{Store: store})
	if err != nil {
		return err
	}
	return use(ctx, s)
}

// serve is what each of the three nodes does.
func serve(ctx context.Context, s *tiered.Scheduler) error {
	err := s.Register(tiered.Job{Name: "import", Tasks: []tiered.Task{
		{Name: "download", Tier: 1, Run: func(ctx context.Context) error {
			say("download")
			return tiered.SetResult(ctx, os.Getpid())
		}},
		{Name: "load", Tier: 2, Run: load},
		{Name: "report", Tier: 3, Run: func(context.Context) error {
			say("report")
			return nil
		}},
	}})
	if err != nil {
		return err
	}
	return s.Serve(ctx)
}

const pages = 8

func load(ctx context.Context) error {
	done, _, err := tiered.Checkpoint[int64](ctx)
	for page := done + 1; page <= pages && err == nil; page++ {
		time.Sleep(400 * time.Millisecond)
		say(fmt.Sprintf("load page %d", page))
		err = tiered.SetCheckpoint(ctx, page)
		tiered.Progress(ctx, page, pages)
	}
	return err
}

func say(text string) {
	fmt.Printf("%s  process %d: %s\n", time.Now().Format("15:04:05.0"), os.Getpid(), text)
}
