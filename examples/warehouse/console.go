package main

import (
	"context"
	"encoding/json"
	"log"
	"strings"
	"time"

	"github.com/tiered-go/tiered"
)

// progress returns a subscriber that prints a line as each task advances.
func progress(out *log.Logger) func(tiered.Event) {
	var began time.Time
	return func(e tiered.Event) {
		line := func(text string, args ...any) {
			out.Printf("%6.2fs  %-18s "+text, append([]any{e.Time.Sub(began).Seconds(), e.Task}, args...)...)
		}
		switch e.Kind {
		case tiered.RunStarted:
			began = e.Time
			out.Printf("Run %d started at %s", e.RunID, began.Format(time.TimeOnly))
		case tiered.TaskProgress:
			if e.Done < e.Total {
				filled := int(20 * e.Done / e.Total)
				line("%s%s %d of %d", strings.Repeat("█", filled), strings.Repeat("░", 20-filled), e.Done, e.Total)
			}
		case tiered.TaskRetrying:
			line("will be retried: %s", e.Error)
		case tiered.TaskEnded:
			line("%s", strings.TrimSpace(string(e.State)+" "+e.Error))
		case tiered.RunEnded:
			out.Printf("Run %d %s", e.RunID, e.State)
		}
	}
}

// printRun prints an ended run's timeline, and its report if it got that far.
func printRun(ctx context.Context, s *tiered.Scheduler, id tiered.RunID, out *log.Logger) error {
	status, err := s.Status(ctx, id)
	if err != nil {
		return err
	}
	out.Printf("\n%s", status.Timeline())
	for _, task := range status.Tasks {
		if task.Name == "report" && task.State == tiered.Succeeded {
			var r report
			if err := json.Unmarshal(task.Result, &r); err != nil {
				return err
			}
			out.Printf("\n%s", r)
		}
	}
	return nil
}
