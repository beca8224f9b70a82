package alert

import (
	"context"
	"math"
	"time"

	"github.com/tiered-go/tiered"
)

// watchJob has a run for each piece of news. Its runs take turns, over all nodes,
// so each finds a job's throttle as the one before left it. They talk only to the
// store, and no sender can hold them up.
func (a *alerts) watchJob() tiered.Job {
	sources := a.Jobs
	if len(sources) == 0 {
		sources = []string{""}
	}
	var triggers []tiered.Trigger
	for _, source := range sources {
		for _, on := range []tiered.Outcome{tiered.OnFailure, tiered.OnLate, tiered.OnWarning, tiered.OnRecovery} {
			triggers = append(triggers, tiered.Trigger{Source: source, On: on})
		}
	}
	return tiered.Job{
		Name:          a.job,
		Triggers:      triggers,
		MaxConcurrent: 1,
		MaxQueued:     math.MaxInt32, // triggers ignore the limit, and must not crowd out a reminder
		Tasks:         []tiered.Task{{Name: "decide", Run: a.decide, Retry: storeRetry}},
	}
}

// storeRetry is for tasks that can fail only when the store does.
var storeRetry = tiered.Retry{Attempts: 20, MaxDelay: time.Minute}

// errand is the work of one run of the watching job: news, or without any, a
// reminder to send what is held.
type errand struct {
	Job  string    `json:"job"`
	News *news     `json:"news,omitzero"`
	Due  time.Time `json:"due,omitzero"` // of a reminder
}

// record is the cursor that is kept for each watched job.
type record struct {
	Throttle throttle     `json:"throttle"`
	Reminder time.Time    `json:"reminder,omitzero"` // when the last one queued is due
	Writer   tiered.RunID `json:"writer"`
}

func (a *alerts) decide(ctx context.Context) error {
	e, err := a.errand(ctx)
	if err != nil || e.Job == "" {
		return err
	}
	rec, _, err := tiered.Cursor[record](ctx, e.Job)
	if err != nil {
		return err
	}
	info := tiered.Info(ctx)
	if info.RunID < rec.Writer {
		// This run is older than the record, so its write would be ignored. That is
		// usual for a reminder, and can happen to news from another node.
		return a.queue(ctx, e)
	}
	rec.Writer = info.RunID

	now := time.Now().In(info.Time.Location())
	if now.Before(e.Due) { // this node's clock is behind the one that let the reminder go
		now = e.Due
	}
	m, again := rec.Throttle.step(e.News, now, a.Quiet)
	switch {
	case m != nil:
		m.Job, m.Link = e.Job, m.Run.Link
		if m.Kind == Summary || m.Kind == Recovered {
			m.Link = a.link("jobs", e.Job)
		}
		err = a.post(ctx, *m)
	case !again.IsZero() && (!rec.Reminder.After(now) || rec.Reminder.After(again)):
		rec.Reminder = again
		err = a.queue(ctx, errand{Job: e.Job, Due: again})
	}
	if err != nil {
		return err
	}
	return tiered.SetCursor(ctx, e.Job, rec)
}

// queue leaves an errand to a new run, once however often this task is attempted.
func (a *alerts) queue(ctx context.Context, e errand) error {
	key := tiered.IdempotencyKey(ctx) + "/" + e.Due.UTC().Format(time.RFC3339Nano)
	_, err := a.s.Submit(ctx, a.job, tiered.WithParams(e), tiered.WithUniqueKey(key), tiered.NotBefore(e.Due))
	return err
}

// errand returns this run's work; it names no job if there is none.
func (a *alerts) errand(ctx context.Context) (errand, error) {
	cause, triggered := tiered.TriggeredBy(ctx)
	if !triggered {
		return tiered.Params[errand](ctx)
	}
	info := tiered.Info(ctx)
	// A failure reports its run's warnings too, so that one run is one message.
	if isOwn(cause.Job) || info.Outcome == tiered.OnWarning && cause.State == tiered.Failed {
		return errand{}, nil
	}
	n := &news{Seq: info.RunID, At: info.Time, Run: a.describe(cause)}
	switch info.Outcome {
	case tiered.OnFailure:
		n.Kind, n.Counts = Failed, Counts{Failures: 1, Warnings: cause.Warnings, Missed: cause.Missed}
	case tiered.OnWarning:
		n.Kind, n.Counts = Warning, Counts{Warnings: cause.Warnings, Missed: cause.Missed}
	case tiered.OnLate:
		n.Kind, n.Counts = Late, Counts{Late: 1}
	case tiered.OnRecovery:
		n.Kind, n.Counts = Recovered, Counts{Recoveries: 1}
	}
	return errand{Job: cause.Job, News: n}, nil
}
