package alert_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"os"

	"github.com/tiered-go/tiered"
	"github.com/tiered-go/tiered/alert"
)

// A sender of one's own, which prints what it is told.
func Example() {
	ctx := context.Background()
	s, err := tiered.New(tiered.Config{Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		log.Fatal(err)
	}
	err = s.Register(tiered.Job{Name: "warehouse", Tasks: []tiered.Task{
		{Name: "extract", Tier: 1, Run: func(context.Context) error { return errors.New("connection refused") }},
		{Name: "report", Tier: 2, Run: func(context.Context) error { return nil }},
	}})
	if err != nil {
		log.Fatal(err)
	}

	console := alert.SenderFunc(func(_ context.Context, m alert.Message) error {
		fmt.Println(m.Subject())
		for _, task := range m.Run.Failed.List {
			fmt.Printf("%s: %s\n", task.Name, task.Detail)
		}
		for _, task := range m.Run.Skipped.List {
			fmt.Printf("%s was skipped\n", task.Name)
		}
		return nil
	})
	if err := alert.Register(s, alert.Config{To: map[string]alert.Sender{"console": console}}); err != nil {
		log.Fatal(err)
	}

	if err := s.Start(ctx); err != nil {
		log.Fatal(err)
	}
	if _, err := s.Submit(ctx, "warehouse"); err != nil {
		log.Fatal(err)
	}
	if err := s.Shutdown(ctx); err != nil {
		log.Fatal(err)
	}
	// Output:
	// warehouse failed
	// extract: connection refused
	// report was skipped
}

// Mail, chat and a signed webhook, with links and a digest each morning.
func ExampleRegister() {
	s, err := tiered.New(tiered.Config{})
	if err != nil {
		log.Fatal(err)
	}
	err = alert.Register(s, alert.Config{
		System:    "production",
		Dashboard: "https://ops.example.com/jobs",
		Digest:    "0 8 * * *",
		To: map[string]alert.Sender{
			"chat":  alert.Slack{URL: os.Getenv("SLACK_WEBHOOK")},
			"pager": alert.Webhook{URL: "https://pager.example.com/hooks/jobs", Secret: os.Getenv("WEBHOOK_SECRET")},
			"mail": alert.Mail{
				Server: "smtp.example.com", Username: "jobs", Password: os.Getenv("SMTP_PASSWORD"),
				From: "jobs@example.com", To: []string{"ops@example.com"},
			},
		},
	})
	if err != nil {
		log.Fatal(err)
	}
}

// Faults are found at set-up, not at the first failure.
func ExampleMail_Validate() {
	fmt.Println(alert.Mail{Server: "smtp.example.com:587", From: "jobs@example.com"}.Validate())
	// Output: field To: no recipient
}
