// Quickstart runs a small job once, and draws what happened.
package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/tiered-go/tiered"
)

func main() {
	s, err := tiered.New(tiered.Config{})
	if err != nil {
		log.Fatal(err)
	}
	err = s.Register(tiered.Job{
		Name: "warehouse",
		Cron: "0 2 * * *", // fires once you call s.Serve(ctx)
		Tasks: []tiered.Task{
			{Name: "extract-orders", Tier: 1, Group: "orders", Run: work(100)},
			{Name: "extract-users", Tier: 1, Group: "users", Run: work(300)},
			{Name: "clean-orders", Tier: 2, Group: "orders", Run: work(100)}, // does not wait for users
			{Name: "report", Tier: 3, Run: work(100)},                        // no group: waits for all
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()
	id, err := s.Run(ctx, "warehouse")
	if err != nil {
		log.Fatal(err)
	}
	status, err := s.Status(ctx, id)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(status.Timeline())
}

func work(ms time.Duration) func(context.Context) error {
	return func(context.Context) error { time.Sleep(ms * time.Millisecond); return nil }
}
