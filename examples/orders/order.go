package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/tiered-go/tiered"
)

type order struct {
	ID    string
	Cents int
}

// shop holds what the order job's tasks need.
type shop struct {
	payments *provider
	out      io.Writer
}

func (s *shop) job() tiered.Job {
	return tiered.Job{Name: "order", Tasks: []tiered.Task{
		{Name: "reserve", Tier: 1, Run: s.reserve},
		{Name: "charge", Tier: 2, Run: s.charge, Repair: s.findCharge, Retry: tiered.Retry{Attempts: 3}, Timeout: 30 * time.Second},
		{Name: "ship", Tier: 3, Run: s.ship},
		{Name: "notice", Tier: 4, Run: s.notice, Optional: true},
	}}
}

func (s *shop) reserve(ctx context.Context) error {
	o, err := tiered.Params[order](ctx)
	if err != nil {
		return tiered.Permanent(err)
	}
	fmt.Fprintf(s.out, "  reserve: stock is held for %s\n", o.ID)
	return nil
}

func (s *shop) charge(ctx context.Context) error {
	o, err := tiered.Params[order](ctx)
	if err != nil {
		return tiered.Permanent(err)
	}
	fmt.Fprintf(s.out, "  charge: asking the provider for %d cents\n", o.Cents)
	receipt, err := s.payments.charge(tiered.IdempotencyKey(ctx), o.Cents)
	if err != nil {
		return err
	}
	return tiered.SetResult(ctx, receipt)
}

// findCharge runs after an attempt whose outcome is unknown. This provider would
// happily charge twice, so it asks before there is another attempt.
func (s *shop) findCharge(ctx context.Context) error {
	receipt, found, err := s.payments.find(tiered.IdempotencyKey(ctx))
	if err != nil || !found {
		return err
	}
	fmt.Fprintf(s.out, "  repair: the provider has the charge, as %s\n", receipt)
	if err := tiered.SetResult(ctx, receipt); err != nil {
		return err
	}
	return tiered.ErrAlreadyDone
}

func (s *shop) ship(ctx context.Context) error {
	receipt, err := tiered.Result[string](ctx, "charge")
	if err != nil {
		return err
	}
	fmt.Fprintf(s.out, "  ship: on its way, paid by %s\n", receipt)
	return nil
}

func (s *shop) notice(context.Context) error {
	fmt.Fprintln(s.out, "  notice: fails, which does not fail the order")
	return errors.New("the mail server is down")
}
