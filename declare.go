package tiered

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"hash/fnv"
	"slices"
	"strings"
	"time"

	"github.com/tiered-go/tiered/internal/cronexpr"
	"github.com/tiered-go/tiered/internal/store"
)

// shortestPeriod keeps a slip such as Every: 5, which is 5 ns, from flooding.
const shortestPeriod = time.Millisecond

// checkSchedule reports a schedule's faults, but for those of its name and job.
func (s *Scheduler) checkSchedule(sc *Schedule, at *place) slots {
	spec := &store.Spec{
		Cron: strings.TrimSpace(sc.Cron), Every: sc.Every, Delay: sc.Delay, At: sc.At.Round(0), InitialDelay: sc.InitialDelay,
		Zone: strings.TrimSpace(sc.Zone), Start: sc.Start.Round(0), End: sc.End.Round(0), TotalRuns: sc.TotalRuns,
		CatchUp: sc.CatchUp, MaxLate: sc.MaxLate, Overlap: uint8(sc.Overlap), Jitter: sc.Jitter,
	}
	if sc.Params != nil {
		var err error
		if spec.Params, err = encodeValue("Params", sc.Params); err != nil {
			at.fault("%s", strings.TrimPrefix(err.Error(), "tiered: "))
		}
	}
	parses := s.checkCron(spec, at)
	checkTiming(spec, at)
	checkBounds(spec, at)
	fresh := slots{Schedule: store.Schedule{Name: sc.Name, Job: sc.Job, Spec: spec}}
	if !parses {
		return fresh
	}
	fresh, _ = s.slotsOf(fresh.Schedule) // checkCron has met all that can fail
	if period := max(fresh.every, spec.Delay); 0 < period && period < shortestPeriod {
		at.fault("the interval is %v; the shortest is %v, so multiply by a unit such as time.Second", period, shortestPeriod)
	} else if period == 0 && spec.InitialDelay > 0 {
		at.fault("InitialDelay goes with Every or Delay only; use Start")
	}
	if fresh.cron != nil && fresh.after(s.wallClock()) == 0 {
		at.fault("Cron %q never fires: no day to come matches it; check its day, month and year", spec.Cron)
	}
	return fresh
}

// checkCron checks Cron and Zone, and tidies the zone's name.
func (s *Scheduler) checkCron(spec *store.Spec, at *place) (ok bool) {
	ok = true
	var zone *time.Location
	if spec.Zone != "" {
		var err error
		if zone, err = cronexpr.LoadZone(spec.Zone); err != nil {
			at.fault("Zone: %w", err)
			ok = false
		} else {
			spec.Zone = zone.String()
		}
	}
	if spec.Cron == "" {
		return ok
	}
	expr, err := s.schedules.parsed.parse(spec.Cron)
	if err != nil {
		at.fault("Cron: %w", err)
		return false
	}
	if own := expr.Zone(); own != nil && zone != nil && own.String() != zone.String() {
		at.fault("Cron has CRON_TZ=%v but Zone is %q; keep one of them", own, spec.Zone)
	}
	return ok
}

func checkTiming(spec *store.Spec, at *place) {
	var kinds [4]string
	set := kinds[:0]
	for i, is := range [...]bool{spec.Cron != "", spec.Every != 0, spec.Delay != 0, !spec.At.IsZero()} {
		if is {
			set = append(set, [...]string{"Cron", "Every", "Delay", "At"}[i])
		}
	}
	if len(set) == 0 {
		at.fault("it has no timing; set one of Cron, Every, Delay and At, the intervals above zero")
	} else if len(set) > 1 {
		at.fault("%s are set together; keep one of them", strings.Join(set, " and "))
	}
	at.notNegative("Every", spec.Every)
	at.notNegative("Delay", spec.Delay)
	at.notNegative("InitialDelay", spec.InitialDelay)
	at.notNegative("MaxLate", spec.MaxLate)
	at.notNegative("Jitter", spec.Jitter)
	if overlap := Overlap(spec.Overlap); !overlaps.has(overlap) {
		at.fault("Overlap is %v; use NoOverlap, AllowOverlap or CancelPrevious", overlap)
	} else if overlap != NoOverlap && spec.Delay > 0 {
		at.fault("Overlap is %v, but Delay waits for each run to end; use Every", overlap)
	}
}

func checkBounds(spec *store.Spec, at *place) {
	if spec.TotalRuns < 0 {
		at.fault("TotalRuns is %d; give a positive number, or leave it 0 for no limit", spec.TotalRuns)
	}
	if err := cmp.Or(checkTime("At", spec.At), checkTime("Start", spec.Start)); err != nil {
		at.fault("%s", strings.TrimPrefix(err.Error(), "tiered: "))
	}
	switch hasEnd := !spec.End.IsZero(); {
	case spec.End.Year() > 9999 || spec.End.Year() < 0:
		at.fault("End is in the year %d; leave it zero for no end", spec.End.Year())
	case hasEnd && spec.End.Before(spec.Start):
		at.fault("End (%v) is before Start (%v); swap them", spec.End, spec.Start)
	case !spec.At.IsZero() && (spec.At.Before(spec.Start) || hasEnd && spec.At.After(spec.End)):
		at.fault("At (%v) is outside Start and End, so it never fires; leave those zero", spec.At)
	}
}

// checkAdded checks a schedule that is given at run time.
func (s *Scheduler) checkAdded(ctx context.Context, sc *Schedule) (slots, error) {
	var found faults
	at := found.within("schedule %q", sc.Name)
	at.checkName(sc.Name)
	if sc.Job == "" {
		at.fault("Job is empty; name the job that it runs")
	}
	fresh := s.checkSchedule(sc, &at)
	err := found.err()
	if sc.Job != "" {
		if _, _, unknown := s.findJob(ctx, sc.Job); unknown != nil {
			err = errors.Join(err, unknown)
		}
	}
	if err != nil {
		return fresh, err
	}
	return fresh, s.saveDeclarations(ctx)
}

// replace returns a stored schedule under new settings. It keeps its place, and
// so the slots that it has missed, if its slots are the same as before.
func (s *Scheduler) replace(old store.Schedule, fresh slots, now int64) store.Schedule {
	before, known := slots{}, false
	if old.Spec != nil {
		var err error
		before, err = s.slotsOf(old)
		known = err == nil
	}
	retimed := !known || !sameTiming(&before, &fresh)
	moved := retimed || before.zone.String() != fresh.zone.String()
	if known && moved {
		before.dropBacklog(now)
		old = before.Schedule
	}
	old.Name, old.Job, old.Spec = fresh.Name, fresh.Job, fresh.Spec
	fresh.Schedule = old
	switch {
	case retimed:
		fresh.restart(now)
	case !fresh.Spec.At.IsZero(), fresh.Spec.Delay > 0 && old.Run != 0:
	case moved, before.next() == 0: // one that had ended has missed nothing since
		fresh.skipTo(now)
	}
	return fresh.Schedule
}

func sameTiming(x, y *slots) bool {
	a, b := x.Spec, y.Spec
	return x.every == y.every && a.Delay == b.Delay && a.InitialDelay == b.InitialDelay &&
		a.At.Equal(b.At) && a.Start.Equal(b.Start) && Cron{x.cron}.String() == Cron{y.cron}.String()
}

// declaration is a schedule in a job's code.
type declaration struct {
	slots
	saved bool // the store has had it; Scheduler.mu guards this
}

func (s *Scheduler) declarations(j *Job, in place) (list []*declaration) {
	schedules := j.Schedules
	if j.Cron != "" {
		schedules = append([]Schedule{{Name: j.Name, Cron: j.Cron}}, schedules...)
	}
	for i, sc := range schedules {
		if len(schedules) == 1 {
			sc.Name = cmp.Or(sc.Name, j.Name)
		}
		at := in.within("schedule %q", sc.Name)
		if j.Cron != "" && i == 0 {
			at = in
		} else if sc.Name != j.Name {
			at.checkName(sc.Name)
		}
		if sc.Job = cmp.Or(sc.Job, j.Name); sc.Job != j.Name {
			at.fault("Job is %q; leave it empty, or declare the schedule in that job", sc.Job)
		}
		d := &declaration{slots: s.checkSchedule(&sc, &at)}
		text, _ := json.Marshal(d.Spec) // what fails to encode has been reported
		hash := fnv.New64a()
		_, _ = hash.Write(append(text, j.Name...))
		d.Declared = int64(hash.Sum64()>>1 | 1)
		list = append(list, d)
	}
	return list
}

func (s *Scheduler) isDeclared(name string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.schedules.declared[name] != nil || s.catalog.declared[name]
}

// saveDeclarations stores the declared schedules that are new or have changed.
// Every use of schedules begins with it, so that they work before Start.
func (s *Scheduler) saveDeclarations(ctx context.Context) error {
	t := &s.schedules
	s.mu.Lock()
	unsaved := slices.Clone(t.unsaved)
	// A node that only submits may have old code, and must not undo the new.
	overwrite, over := s.cluster == nil || s.state != created || s.starting != nil, s.state == stopped
	s.mu.Unlock()
	if len(unsaved) == 0 || over {
		return nil
	}
	saved := map[*declaration]bool{}
	for chunk := range slices.Chunk(unsaved, pageSize) {
		for len(chunk) > 0 {
			var err error
			if chunk, err = s.saveDeclared(ctx, chunk, overwrite, saved); err != nil {
				return err
			}
		}
	}
	s.lock()
	defer s.unlock()
	t.unsaved = slices.DeleteFunc(t.unsaved, func(d *declaration) bool {
		d.saved = saved[d]
		return d.saved
	})
	s.adoptSchedules()
	return nil
}

// saveDeclared returns the declarations that must be tried again.
func (s *Scheduler) saveDeclared(ctx context.Context, list []*declaration, overwrite bool, saved map[*declaration]bool) (again []*declaration, err error) {
	f := store.ScheduleFilter{Limit: len(list)}
	for _, d := range list {
		f.Names = append(f.Names, d.Name)
	}
	records, err := s.store.Schedules(ctx, f)
	if err != nil {
		return nil, storeError(err)
	}
	stored := map[string]store.Schedule{}
	for _, record := range records {
		stored[record.Name] = record
	}
	var entries []*entry
	var written []*declaration
	for _, d := range list {
		old, now := stored[d.Name], s.wallClock()
		saved[d] = overwrite || old.Version == 0 || old.Declared == d.Declared
		if saved[d] && old.Declared != d.Declared {
			fresh := d.slots
			fresh.Schedule = s.replace(old, fresh, now)
			fresh.Declared = d.Declared
			entries, written = append(entries, s.scheduleEntry(fresh, &old, now)), append(written, d)
		}
	}
	if len(entries) == 0 {
		return nil, nil
	}
	if err := s.commit(ctx, entries...); err != nil && !errors.Is(err, store.ErrStale) {
		return nil, err
	}
	for k, e := range entries {
		if errors.Is(e.Err, store.ErrStale) {
			again = append(again, written[k])
		} else if e.Err != nil {
			return nil, e.verdict(1)
		}
	}
	return again, nil
}
