package tiered

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/tiered-go/tiered/internal/store"
)

// Schedule fires runs of a job at its slots. A slot yields at most one run, and
// never early, whatever the clock, edits, restarts or the cluster do. A slot is
// missed while the process is down or the previous run is still going; a pause or
// an edit makes no missed slots.
//
// A schedule declared in a [Job] fires while a started scheduler declares it. An
// edit to it lasts until the declaration changes. One added at run time stays
// until it is removed.
type Schedule struct {
	// In [Job.Schedules], Job may be empty, and Name too if there is only one: it is
	// then the job's.
	Name string `json:"name"`
	Job  string `json:"job"`

	// Exactly one of these four is set.
	Cron  string        `json:"cron,omitzero"`  // see [ParseCron]
	Every time.Duration `json:"every,omitzero"` // a fixed rate, which keeps its phase across restarts
	Delay time.Duration `json:"delay,omitzero"` // after the previous run ended
	At    time.Time     `json:"at,omitzero"`    // once; at once if it has passed

	// InitialDelay comes before the first run of Every or Delay; 0 means one period,
	// or none after a Start.
	InitialDelay time.Duration `json:"initialDelay,omitzero"`
	// Zone is an IANA name; the default is [Config.Location].
	Zone string `json:"zone,omitzero"`
	// No slot comes before Start or after End.
	Start time.Time `json:"start,omitzero"`
	End   time.Time `json:"end,omitzero"`
	// TotalRuns, unless 0, ends the schedule after so many runs.
	TotalRuns int `json:"totalRuns,omitzero"`
	// Params are given to each run. They are read back as a [encoding/json.RawMessage].
	Params any `json:"params,omitzero"`
	// CatchUp runs every missed slot, oldest first, one at a time. By default only
	// the latest runs, and the others are dropped.
	CatchUp bool `json:"catchUp,omitzero"`
	// MaxLate drops a slot that cannot start within this; 0 means no limit.
	MaxLate time.Duration `json:"maxLate,omitzero"`
	Overlap Overlap       `json:"overlap,omitzero"`
	// Jitter puts off each run by a random time below this, and below the time to
	// the next slot. The logical time stays the slot.
	Jitter time.Duration `json:"jitter,omitzero"`
}

// Describe says in English when the schedule fires.
func (sc Schedule) Describe() string {
	var text string
	switch {
	case strings.TrimSpace(sc.Cron) != "":
		c, err := ParseCron(sc.Cron)
		if err != nil {
			return "never: the cron expression is not valid"
		}
		if text = c.Describe(); sc.Zone != "" && c.expr.Zone() == nil {
			text += ", " + sc.Zone + " time"
		}
	case sc.Every > 0:
		text = "every " + tidy(sc.Every)
	case sc.Delay > 0:
		text = tidy(sc.Delay) + " after each run ends"
	case !sc.At.IsZero():
		return "once, at " + sc.At.Format("2006-01-02 15:04:05 MST")
	default:
		return "never"
	}
	if sc.TotalRuns > 0 {
		text += fmt.Sprintf(", %d in all", sc.TotalRuns)
	}
	return text
}

// tidy writes 1h for 1h0m0s.
func tidy(d time.Duration) string {
	return strings.TrimSuffix(strings.NewReplacer("h0m0s$", "h", "m0s$", "m").Replace(d.String()+"$"), "$")
}

// ScheduleStatus is a schedule and how far it has got.
type ScheduleStatus struct {
	Schedule
	Paused   bool      `json:"paused,omitzero"`
	Declared bool      `json:"declared,omitzero"` // in code
	Last     time.Time `json:"last,omitzero"`     // the slot that fired last
	Next     time.Time `json:"next,omitzero"`
	Fired    int       `json:"fired,omitzero"`
	Missed   int       `json:"missed,omitzero"` // slots dropped, in all
	RunID    RunID     `json:"run,omitzero"`    // its newest run, while that is unfinished
	Reason   string    `json:"reason,omitzero"` // why it has no Next, or why a slot waits
}

// AddSchedule adds a schedule. It returns [ErrExists] if the name is taken,
// [ErrNotFound] for an unknown job, and [ErrInvalid] for any other fault.
func (s *Scheduler) AddSchedule(ctx context.Context, sc Schedule) error {
	fresh, err := s.checkAdded(ctx, &sc)
	if err != nil {
		return err
	}
	now := s.wallClock()
	fresh.restart(now)
	if err = s.commit(ctx, s.scheduleEntry(fresh, &store.Schedule{}, now)); errors.Is(err, store.ErrStale) {
		return errorf(ErrExists, "a schedule %q exists already; use SetSchedule to replace it", sc.Name)
	}
	return err
}

// SetSchedule adds a schedule, or replaces the one with its name. A pause stays,
// and so do the counts. After an error the old schedule is still in force.
func (s *Scheduler) SetSchedule(ctx context.Context, sc Schedule) error {
	fresh, err := s.checkAdded(ctx, &sc)
	if err != nil {
		return err
	}
	return s.upsertSchedule(ctx, sc.Name, func(record *store.Schedule, now int64) error {
		if !sc.At.IsZero() && record.Last != 0 && nanos(sc.At) < record.Last && !sc.At.Equal(record.Spec.At) {
			return errorf(ErrInvalid, "schedule %q: At (%v) is before its last slot (%v), so it would not fire; give a later time, or use RunSchedule",
				sc.Name, sc.At, timeIn(record.Last, fresh.zone))
		}
		if !s.isDeclared(sc.Name) {
			record.Declared = 0
		}
		*record = s.replace(*record, fresh, now)
		return nil
	})
}

// RemoveSchedule removes a schedule; its runs go on. It refuses one that is
// declared in code, which would come back: pause that instead.
func (s *Scheduler) RemoveSchedule(ctx context.Context, name string) error {
	return s.editSchedule(ctx, name, func(record *store.Schedule, _ int64) error {
		if record.Declared != 0 && s.isDeclared(name) {
			return errorf(ErrInvalid, "schedule %q is declared in the code of job %q; pause it, or delete it there", name, record.Job)
		}
		return errRemove
	})
}

// PauseSchedule stops a schedule from firing until it is resumed, across restarts.
// Slots that CatchUp has yet to run are dropped; [Scheduler.Backfill] can run them.
func (s *Scheduler) PauseSchedule(ctx context.Context, name string) error {
	return s.editSchedule(ctx, name, func(record *store.Schedule, now int64) error {
		if record.Paused {
			return errUnchanged
		}
		if sc, err := s.slotsOf(*record); err == nil { // upsertSchedule reports a fault
			sc.dropBacklog(now)
			*record = sc.Schedule
		}
		record.Paused = true
		return nil
	})
}

// ResumeSchedule ends a pause. The schedule goes on from its next slot.
func (s *Scheduler) ResumeSchedule(ctx context.Context, name string) error {
	return s.editSchedule(ctx, name, func(record *store.Schedule, now int64) error {
		if !record.Paused {
			return errUnchanged
		}
		record.Paused = false
		if sc, err := s.slotsOf(*record); err == nil && sc.firstDue(now) != 0 { // upsertSchedule reports a fault
			record.Mark = now
		}
		return nil
	})
}

// What an edit returns to have nothing written, or its schedule deleted.
var (
	errUnchanged = errors.New("unchanged")
	errRemove    = errors.New("remove")
)

func (s *Scheduler) editSchedule(ctx context.Context, name string, edit func(*store.Schedule, int64) error) error {
	if err := s.saveDeclarations(ctx); err != nil {
		return err
	}
	return s.upsertSchedule(ctx, name, func(record *store.Schedule, now int64) error {
		if record.Version == 0 {
			return s.unknownSchedule(ctx, name)
		}
		return edit(record, now)
	})
}

// upsertSchedule reads a schedule, edits it and writes it back, again and again
// until no slot or other edit came between. Version is 0 if there is none.
func (s *Scheduler) upsertSchedule(ctx context.Context, name string, edit func(*store.Schedule, int64) error) error {
	for {
		record, err := s.readSchedule(ctx, name)
		if err != nil {
			return err
		}
		old, now := record, s.wallClock()
		switch err = edit(&record, now); {
		case errors.Is(err, errUnchanged):
			return nil
		case errors.Is(err, errRemove):
			err = s.deleteSchedule(ctx, record)
		case err == nil:
			var fresh slots
			if fresh, err = s.slotsOf(record); err != nil {
				return errorf(ErrInvalid, "schedule %q: %w", name, err)
			}
			err = s.commit(ctx, s.scheduleEntry(fresh, &old, now))
		}
		if !errors.Is(err, store.ErrStale) {
			return err
		}
	}
}

func (s *Scheduler) wallClock() int64 { return time.Now().UnixNano() + s.skew.Load() }

// scheduleEntry returns the change that writes sc, if the store still has old.
func (s *Scheduler) scheduleEntry(sc slots, old *store.Schedule, now int64) *entry {
	version, dropped := old.Version, sc.Missed-old.Missed
	// Versions start from the time, so that those of a removed namesake do not recur.
	sc.Version = cmp.Or(version, now) + 1
	e := &entry{schedule: sc.Schedule}
	e.Schedule, e.Version = &e.schedule, version
	e.then = func() {
		if e.Err == nil {
			sc := sc
			sc.Schedule = e.schedule
			s.track(sc)
			s.emitSchedule(ScheduleChanged, &e.schedule, 0)
			s.reportMissed(&e.schedule, dropped)
		}
	}
	return e
}

func (s *Scheduler) deleteSchedule(ctx context.Context, record store.Schedule) error {
	e := new(entry)
	e.Schedule, e.Version, e.Remove = &record, record.Version, true
	e.then = func() {
		if e.Err == nil {
			s.untrack(record.Name)
			s.emitSchedule(ScheduleRemoved, &record, 0)
		}
	}
	return s.commit(ctx, e)
}

func (s *Scheduler) readSchedule(ctx context.Context, name string) (store.Schedule, error) {
	if !storable(name) {
		return store.Schedule{}, nil
	}
	records, err := s.store.Schedules(ctx, store.ScheduleFilter{Names: []string{name}, Limit: 1})
	if err != nil || len(records) == 0 {
		return store.Schedule{}, storeError(err)
	}
	return records[0], nil
}

func (s *Scheduler) unknownSchedule(ctx context.Context, name string) error {
	var names []string
	for _, contains := range []string{strings.TrimSpace(name), ""} {
		if storable(contains) {
			records, _ := s.store.Schedules(ctx, store.ScheduleFilter{Contains: contains, Limit: 100}) // only for a hint
			for _, record := range records {
				names = append(names, record.Name)
			}
		}
	}
	slices.Sort(names)
	return errorf(ErrNotFound, "no schedule %q exists%s", clip(name, maxName), didYouMean(name, slices.Compact(names)))
}

// findSchedule returns a stored schedule, ready to compute with.
func (s *Scheduler) findSchedule(ctx context.Context, name string) (store.Schedule, error) {
	if err := s.saveDeclarations(ctx); err != nil {
		return store.Schedule{}, err
	}
	record, err := s.readSchedule(ctx, name)
	if err == nil && record.Version == 0 {
		err = s.unknownSchedule(ctx, name)
	}
	return record, err
}

// Schedule returns one schedule, or [ErrNotFound].
func (s *Scheduler) Schedule(ctx context.Context, name string) (ScheduleStatus, error) {
	record, err := s.findSchedule(ctx, name)
	if err != nil {
		return ScheduleStatus{}, err
	}
	return s.scheduleStatus(&record), nil
}

// Schedules yields the schedules whose names have the prefix, by name. An error
// ends it.
func (s *Scheduler) Schedules(ctx context.Context, prefix string) iter.Seq2[ScheduleStatus, error] {
	return s.FindSchedules(ctx, ScheduleFilter{Prefix: prefix})
}

// ScheduleFilter selects schedules. Zero fields match all.
type ScheduleFilter struct {
	Prefix   string // of the name
	Contains string // in the name or the job's, in any letter case
	Job      string
	After    string // only names above this, for paging
	// Soonest keeps only the 100 that this node fires next, and puts them in that order.
	Soonest bool
}

// FindSchedules yields the matching schedules, by name. An error ends it.
func (s *Scheduler) FindSchedules(ctx context.Context, f ScheduleFilter) iter.Seq2[ScheduleStatus, error] {
	return func(yield func(ScheduleStatus, error) bool) {
		if err := s.saveDeclarations(ctx); err != nil {
			yield(ScheduleStatus{}, err)
			return
		}
		filter := store.ScheduleFilter{Prefix: f.Prefix, Contains: strings.TrimSpace(f.Contains), Job: f.Job, After: f.After}
		if f.Soonest {
			if filter.Names = s.soonest(100); filter.Names == nil {
				return
			}
		}
		var upcoming []ScheduleStatus
		for record, err := range s.storedSchedules(ctx, filter) {
			if err != nil {
				yield(ScheduleStatus{}, err)
				return
			}
			switch status := s.scheduleStatus(record); {
			case !f.Soonest:
				if !yield(status, nil) {
					return
				}
			case !status.Next.IsZero():
				upcoming = append(upcoming, status)
			}
		}
		slices.SortStableFunc(upcoming, func(a, b ScheduleStatus) int { return a.Next.Compare(b.Next) })
		for _, status := range upcoming {
			if !yield(status, nil) {
				return
			}
		}
	}
}

func (s *Scheduler) storedSchedules(ctx context.Context, f store.ScheduleFilter) iter.Seq2[*store.Schedule, error] {
	return pages(func(limit int, last *store.Schedule) ([]store.Schedule, error) {
		page := f
		if page.Limit = limit; last != nil {
			page.After = last.Name
		}
		return s.store.Schedules(ctx, page)
	})
}

func (s *Scheduler) scheduleStatus(record *store.Schedule) ScheduleStatus {
	spec := record.Spec
	status := ScheduleStatus{
		Schedule: Schedule{
			Name: record.Name, Job: record.Job, Cron: spec.Cron, Every: spec.Every, Delay: spec.Delay, At: spec.At,
			InitialDelay: spec.InitialDelay, Zone: spec.Zone, Start: spec.Start, End: spec.End, TotalRuns: spec.TotalRuns,
			CatchUp: spec.CatchUp, MaxLate: spec.MaxLate, Overlap: Overlap(spec.Overlap), Jitter: spec.Jitter,
		},
		Paused: record.Paused, Declared: record.Declared != 0,
		Fired: int(record.Fired), Missed: int(record.Missed), RunID: RunID(record.Run),
	}
	if spec.Params != nil {
		status.Params = slices.Clone(spec.Params)
	}
	sc, err := s.slotsOf(*record)
	if err != nil {
		status.Reason = "this node cannot fire it: " + err.Error()
		return status
	}
	s.lock()
	now, hasJob := s.now(), s.jobs[sc.Job] != nil || s.catalog.jobs[sc.Job] != nil
	s.mu.Unlock()
	status.Last = timeIn(sc.Last, sc.zone)
	switch next := sc.next(); {
	case sc.Paused:
		status.Reason = "it is paused"
	case !hasJob:
		status.Reason = fmt.Sprintf("job %q is not registered", sc.Job)
	case status.Declared && !s.isDeclared(sc.Name):
		status.Reason = "the code no longer declares it"
	case next == 0 && spec.Delay > 0 && sc.Run != 0:
		status.Reason = fmt.Sprintf("its delay begins when run %d ends", sc.Run)
	case next == 0:
		status.Reason = "it has no more slots"
	default:
		if sc.due(next) <= now && sc.Run != 0 {
			status.Reason = fmt.Sprintf("a slot waits for run %d to end", sc.Run)
		}
		if sc.due(next) <= now && sc.repeats() {
			next = sc.following(now)
		}
		status.Next = timeIn(next, sc.zone)
	}
	return status
}
