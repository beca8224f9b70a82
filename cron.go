package tiered

import (
	"container/heap"
	"context"
	"errors"
	"log/slog"
	"math"
	"slices"
	"time"

	"github.com/tiered-go/tiered/internal/cronexpr"
	"github.com/tiered-go/tiered/internal/store"
)

// Cron is a parsed cron expression. The zero Cron never fires. It is a robfig
// cron.Schedule, and marshals as text.
type Cron struct{ expr *cronexpr.Expr }

// ParseCron reads an expression of Unix (5 fields), Spring (6) or Quartz (6 or 7),
// a macro such as "@daily", or "@every 90s", in any letter case and with any blanks.
// A prefix "CRON_TZ=zone" sets the zone, and "unix:", "spring:" or "quartz:" names
// the dialect. Without one, an expression that the dialects read differently is
// refused. The error is [ErrInvalid], and names the field and the fix.
func ParseCron(expr string) (Cron, error) {
	parsed, err := cronexpr.Parse(expr)
	if err != nil {
		return Cron{}, errorf(ErrInvalid, "%w", err)
	}
	return Cron{parsed}, nil
}

// Next returns the first slot after the given time, in that time's location, or
// zero if there is none.
//
// A fixed time that daylight saving skips runs once, at the end of the gap, and one
// that it repeats runs the first time only. Where the minute or hour field starts
// with "*", the expression fires whenever the wall clock matches.
func (c Cron) Next(after time.Time) time.Time {
	if c.expr == nil {
		return time.Time{}
	}
	return c.expr.Next(after)
}

// String returns the expression, tidied.
func (c Cron) String() string {
	if c.expr == nil {
		return ""
	}
	return c.expr.String()
}

// Describe says in English when it fires.
func (c Cron) Describe() string {
	if c.expr == nil {
		return "never"
	}
	return c.expr.Describe()
}

// MarshalText returns the expression.
func (c Cron) MarshalText() ([]byte, error) { return []byte(c.String()), nil }

// UnmarshalText is [ParseCron], except that empty text gives the zero Cron.
func (c *Cron) UnmarshalText(text []byte) (err error) {
	if *c = (Cron{}); len(text) > 0 {
		*c, err = ParseCron(string(text))
	}
	return err
}

// timetable is the schedules that this node fires, on one timer. The store has the
// truth: a slot fires by a compare-and-set on its schedule, which of several nodes
// only one wins. Scheduler.mu guards all but parsed and ended.
type timetable struct {
	declared map[string]*declaration
	unsaved  []*declaration
	saving   chore

	byName map[string]*scheduled // nil until Start
	queue  slotQueue
	alarm  alarm
	ended  chan struct{} // closed when shutdown begins

	orphans   bool // some schedule's job or declaration is not here
	outdated  map[string]struct{}
	reloadAll bool
	reloading chore

	parsed cronCache
}

func newTimetable() timetable {
	return timetable{declared: map[string]*declaration{}, ended: make(chan struct{})}
}

// scheduled is a schedule in the timetable.
type scheduled struct {
	slots
	job      *job
	wake     int64
	place    int32  // in the queue, plus one; 0 when outside
	saving   *entry // its change that is on its way to the store
	overflow bool   // its job's queue had no room for the slot
	expired  int32  // slots whose runs could not start within MaxLate, and that the store has yet to count
	counting int32  // those of them that are in saving
}

type slotQueue []*scheduled

func (q slotQueue) Len() int           { return len(q) }
func (q slotQueue) Less(i, j int) bool { return q[i].wake < q[j].wake }
func (q slotQueue) Swap(i, j int) {
	q[i], q[j] = q[j], q[i]
	q[i].place, q[j].place = int32(i+1), int32(j+1)
}

func (q *slotQueue) Push(x any) {
	sc := x.(*scheduled)
	*q = append(*q, sc)
	sc.place = int32(len(*q))
}

func (q *slotQueue) Pop() any {
	last := len(*q) - 1
	sc := (*q)[last]
	(*q)[last], *q, sc.place = nil, (*q)[:last], 0
	return sc
}

func (s *Scheduler) loadSchedules(ctx context.Context) error {
	s.mu.Lock()
	if s.schedules.byName == nil {
		s.schedules.byName = map[string]*scheduled{}
	}
	s.mu.Unlock()
	if err := s.reload(ctx, nil); err != nil {
		return err
	}
	return s.saveDeclarations(ctx)
}

func (s *Scheduler) startSchedules() {
	s.schedules.orphans = true
	s.adoptSchedules()
	s.warnOfUnknownSources()
}

func (s *Scheduler) stopSchedules() {
	s.schedules.alarm.stop()
	close(s.schedules.ended)
}

// adoptSchedules lets the schedules of newly registered jobs fire.
func (s *Scheduler) adoptSchedules() {
	t := &s.schedules
	if s.state != started {
		return
	}
	if len(t.unsaved) > 0 {
		s.inBackground(&t.saving, func() error { return ignoreClosed(s.saveDeclarations(s.background)) })
	}
	if t.orphans {
		t.orphans = false
		for _, sc := range t.byName {
			if sc.place == 0 {
				s.arm(sc)
			}
		}
	}
}

// track takes a stored schedule into the timetable, unless it has a newer one.
func (s *Scheduler) track(fresh slots) {
	t := &s.schedules
	if t.byName == nil {
		return
	}
	sc := t.byName[fresh.Name]
	switch {
	case sc == nil:
		sc = &scheduled{slots: fresh}
		t.byName[fresh.Name] = sc
	case fresh.Version > sc.Version, fresh.Version == sc.Version && fresh.Run == 0:
		sc.slots, sc.job = fresh, nil
	}
	s.arm(sc)
}

func (s *Scheduler) untrack(name string) {
	if sc := s.schedules.byName[name]; sc != nil {
		delete(s.schedules.byName, name)
		sc.Paused = true // for whoever still has it in hand
		s.wakeAt(sc, 0)
	}
}

// arm puts a schedule in the queue for its next slot, if it has one to fire here.
func (s *Scheduler) arm(sc *scheduled) {
	var wake int64
	switch slot := sc.next(); {
	case !s.fires(sc):
	case sc.expired > 0:
		wake = s.now()
	case slot != 0:
		wake = sc.due(slot)
	case sc.Run != 0 && sc.Spec.Delay > 0 && s.cluster != nil:
		wake = s.now() + int64(busyPoll)
	}
	s.wakeAt(sc, wake)
}

func (s *Scheduler) fires(sc *scheduled) bool {
	if s.state != started || sc.Paused || sc.saving != nil || s.journal.closed {
		return false
	}
	if sc.job == nil {
		sc.job = s.jobs[sc.Job]
	}
	here := sc.job != nil
	if d := s.schedules.declared[sc.Name]; d == nil {
		here = here && sc.Declared == 0
	} else { // until a changed declaration is stored, sc has the old timing
		here = here && (d.saved || d.Declared == sc.Declared)
	}
	s.schedules.orphans = s.schedules.orphans || !here
	return here
}

// wakeAt moves a schedule in the queue; 0 takes it out.
func (s *Scheduler) wakeAt(sc *scheduled, wake int64) {
	q := &s.schedules.queue
	switch sc.wake = wake; {
	case wake == 0 && sc.place != 0:
		heap.Remove(q, int(sc.place-1))
	case wake == 0:
	case sc.place != 0:
		heap.Fix(q, int(sc.place-1))
	default:
		heap.Push(q, sc)
	}
	if sc.place == 1 {
		s.setTimer()
	}
}

func (s *Scheduler) setTimer() {
	if t := &s.schedules; len(t.queue) > 0 && s.state == started {
		s.wakeIn(&t.alarm, min(time.Duration(max(t.queue[0].wake, s.now())-s.now()), longestSleep), s.fireDue)
	}
}

// fireDue goes by the wall clock, not by the timer having rung.
func (s *Scheduler) fireDue() {
	var due []*scheduled
	for q := &s.schedules.queue; len(*q) > 0 && (*q)[0].wake <= s.now(); {
		due = append(due, heap.Pop(q).(*scheduled))
	}
	s.setTimer()
	for k, sc := range due {
		s.fire(sc)
		if k%128 == 127 { // let the first start while the rest are fired
			s.unlock()
			s.lock()
		}
	}
}

// busyPoll is how often a node asks whether a schedule's run on another has ended.
const busyPoll = time.Second

// fire commits what a schedule's due slots call for: a run, a drop, or both.
func (s *Scheduler) fire(sc *scheduled) {
	if !s.fires(sc) {
		return
	}
	if sc.expired > 0 {
		s.saveSchedule(sc)
		return
	}
	step := sc.step(s.now())
	if step.blocked {
		s.awaitPrevious(sc, step.cancel)
		return
	}
	if step.mark == 0 {
		s.arm(sc)
		return
	}
	if sc.overflow && step.slot != 0 {
		step.slot, step.dropped = 0, step.dropped+1
	}
	e := s.saveSchedule(sc)
	next := &e.schedule
	next.Mark, sc.overflow = step.mark, false
	countDropped(next, step.dropped)
	if step.slot != 0 {
		record := sc.newRun(step.slot)
		record.Due, record.Missed = sc.due(step.slot), int32(min(next.Untold, math.MaxInt32))
		if sc.Spec.MaxLate > 0 {
			record.Origin = new(*originOf(record))
			record.Origin.Expires = saturatingAdd(record.Due, sc.Spec.MaxLate)
		}
		next.Last, next.Fired, next.Untold = step.slot, next.Fired+1, 0
		e.add[0].Run, e.Add = record, e.add[:]
		if Overlap(sc.Spec.Overlap) == AllowOverlap && !sc.Spec.CatchUp { // the others queue one run at most
			e.add[0].Limit = max(sc.job.MaxQueued, 0)
		}
	}
}

// saveSchedule has the schedule written, and returns the change for the caller to
// add to. fired follows its commit.
func (s *Scheduler) saveSchedule(sc *scheduled) *entry {
	e := s.newEntry()
	e.slot, e.schedule, e.Schedule, e.Version = sc, sc.Schedule, &e.schedule, sc.Version
	e.schedule.Version++
	sc.saving = e
	sc.countExpired()
	s.enqueue(e)
	return e
}

func (sc *scheduled) countExpired() {
	n := int64(sc.expired - sc.counting)
	sc.counting = sc.expired
	sc.saving.schedule.Fired -= n
	countDropped(&sc.saving.schedule, n)
}

// slotExpired counts a slot as dropped whose run could not start within MaxLate. It
// joins the commit that ends the run, so that no crash comes between the two.
func (s *Scheduler) slotExpired(name string) {
	sc := s.schedules.byName[name]
	if sc == nil {
		return
	}
	sc.expired++
	if sc.saving == nil {
		s.saveSchedule(sc)
	} else if !sc.saving.taken {
		sc.countExpired()
	}
}

// awaitPrevious leaves a schedule until its run has ended.
func (s *Scheduler) awaitPrevious(sc *scheduled, cancel bool) {
	id := RunID(sc.Run)
	if cancel {
		s.inBackground(new(chore), func() error {
			if err := s.cancel(s.background, id, errNextSlot); !errors.Is(err, ErrNotFound) {
				return ignoreClosed(err)
			}
			return nil
		})
	}
	if s.cluster != nil {
		// Another node may end it. The reload brings the schedule straight back here
		// only if it has changed.
		if s.live[id] == nil {
			s.schedulesChanged([]string{sc.Name}, false)
		}
		s.wakeAt(sc, s.now()+int64(busyPoll))
	}
}

var errNextSlot = errors.New("its schedule's next slot has come")

func (s *Scheduler) fired(e *entry) {
	sc := e.slot
	if e.Err == nil {
		sc.expired -= sc.counting
	}
	sc.saving, sc.counting = nil, 0
	switch {
	case errors.Is(e.Err, store.ErrFull):
		sc.overflow = true
	case e.Err != nil:
		s.schedulesChanged([]string{sc.Name}, false)
		return
	case e.schedule.Version > sc.Version && s.schedules.byName[sc.Name] == sc:
		s.reportMissed(&e.schedule, e.schedule.Missed-sc.Missed)
		sc.Schedule = e.schedule
	}
	s.arm(sc)
}

func (s *Scheduler) reportMissed(sc *store.Schedule, n int64) {
	if n > 0 {
		s.emitSchedule(SlotsMissed, sc, n)
		s.logLater(slog.LevelWarn, "slots dropped", "schedule", sc.Name, "job", sc.Job, "slots", n)
	}
}

func (s *Scheduler) scheduledRunEnded(record *store.Run, finished int64) {
	if sc := s.schedules.byName[record.Schedule]; sc != nil && sc.Run == record.ID {
		sc.Run, sc.Ended = 0, finished
		if sc.place == 0 || s.cluster != nil {
			s.arm(sc)
		}
	}
}

// soonest returns the names of up to n schedules that fire next, soonest first.
func (s *Scheduler) soonest(n int) (names []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	q := s.schedules.queue
	for edge := []int{0}; len(names) < n && len(edge) > 0 && len(q) > 0; {
		first := slices.MinFunc(edge, func(a, b int) int { return int(max(min(q[a].wake-q[b].wake, 1), -1)) })
		names = append(names, q[first].Name)
		edge = slices.DeleteFunc(append(edge, 2*first+1, 2*first+2), func(k int) bool { return k == first || k >= len(q) })
	}
	return names
}
