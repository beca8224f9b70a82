package alert

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"time"

	"github.com/tiered-go/tiered"
)

const (
	sendTimeout = 30 * time.Second
	// A message keeps its place at the head of its sender's queue for this long, so
	// that a short outage changes no order. Then it steps aside between attempts, so
	// that one which a receiver can never take does not silence that receiver.
	headOfQueue = 10 * time.Minute
	lateRetry   = 5 * time.Minute // between attempts after that
	lifetime    = 24 * time.Hour
	longestWait = time.Hour // that a receiver may ask for
)

// sendRetry has attempts enough for headOfQueue.
var sendRetry = tiered.Retry{Attempts: 15, Delay: 2 * time.Second, MaxDelay: 2 * time.Minute}

func (a *alerts) deliveryName(sender string) string { return a.job + ".to." + sender }

// post queues m for every sender, once however often the calling task is attempted.
func (a *alerts) post(ctx context.Context, m Message) error {
	id := sha256.Sum256([]byte(tiered.IdempotencyKey(ctx)))
	m.ID, m.System = "msg_"+hex.EncodeToString(id[:16]), a.System
	for name := range a.To {
		_, err := a.s.Submit(ctx, a.deliveryName(name), tiered.WithParams(m), tiered.WithUniqueKey(m.ID))
		if errors.Is(err, tiered.ErrQueueFull) {
			tiered.Logger(ctx).Error("alert dropped: the sender's queue is full", "sender", name, "subject", m.Subject())
		} else if err != nil {
			return err
		}
	}
	return nil
}

// deliveryJob sends one message at a time. That keeps their order, makes a
// Retry-After hold for all of them, and lets a hung receiver take only one worker.
func (a *alerts) deliveryJob(name string, sender Sender) tiered.Job {
	return tiered.Job{
		Name:          a.deliveryName(name),
		MaxConcurrent: 1,
		Tasks: []tiered.Task{{
			Name:  "send",
			Run:   func(ctx context.Context) error { return a.deliver(ctx, sender) },
			Retry: sendRetry,
		}},
	}
}

func (a *alerts) deliver(ctx context.Context, sender Sender) error {
	m, err := tiered.Params[Message](ctx)
	if err != nil {
		return tiered.Permanent(err)
	}
	if m.ID == "" {
		return tiered.Permanent(errors.New("alert: this job takes a Message with an ID as its parameters"))
	}
	m.Delayed = time.Since(m.Time) > headOfQueue

	sendCtx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	err = sender.Send(sendCtx, m)
	if err == nil || ctx.Err() != nil || tiered.IsPermanent(err) {
		return err
	}

	info, age := tiered.Info(ctx), time.Since(m.Time)
	wait, asked := tiered.RetryDelay(err)
	wait = min(wait, longestWait)
	switch {
	case age >= lifetime:
		return tiered.Permanent(fmt.Errorf("gave up after a day: %w", err))
	case info.Attempt < sendRetry.Attempts && asked:
		return tiered.RetryAfter(err, max(wait, time.Second))
	case info.Attempt < sendRetry.Attempts && age < headOfQueue:
		return err
	}
	next, queueErr := a.s.Submit(ctx, info.Job, tiered.WithParams(m),
		tiered.WithUniqueKey(tiered.IdempotencyKey(ctx)), tiered.NotBefore(time.Now().Add(max(wait, lateRetry))))
	if queueErr != nil {
		return errors.Join(err, queueErr)
	}
	return tiered.Permanent(fmt.Errorf("%w; run %d will try again", err, next))
}
