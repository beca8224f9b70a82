package tiered

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"slices"
	"time"

	"github.com/tiered-go/tiered/internal/store"
)

// protect turns a panic into an error.
func protect(ctx context.Context, do func(context.Context) error) (err error) {
	defer func() {
		if v := recover(); v != nil {
			err = &PanicError{Value: v, Stack: debug.Stack()}
		}
	}()
	return do(ctx)
}

// isolate turns Goexit into an error too, at the cost of a goroutine. Only
// middleware needs that: a worker that Goexit takes is simply replaced.
func isolate(ctx context.Context, do func(context.Context) error) error {
	result := make(chan error, 1)
	go func() {
		var err error
		returned := false
		defer func() {
			if !returned {
				err = &PanicError{Stack: debug.Stack()}
			}
			result <- err
		}()
		err = protect(ctx, do)
		returned = true
	}()
	return <-result
}

// safely calls user code that has no task to fail: a hook, a subscriber, the logger.
func (s *Scheduler) safely(do func()) (ok bool) {
	defer func() {
		if v := recover(); v != nil {
			defer func() { _ = recover() }() // a logger that panics leaves nobody to tell
			s.log.Error("panic outside a task", "panic", v, "stack", string(debug.Stack()))
		}
	}()
	do()
	return true
}

const (
	leastRepairs = 3
	// crashLimit is how many crashes in a row fail a run.
	crashLimit = 5
	// suspectAfter is how many crashes in a row make a run wait for its turn.
	suspectAfter = 2
	longestTurn  = 10 * time.Second

	cutOffText = "cut off by a crash or a shutdown"
)

var errLeaseLost = errors.New("tiered: this node lost its lease on the run")

func (s *Scheduler) startRepair(f *frame, i int32) *taskContext {
	c := &taskContext{frame: f, i: i, attempt: -max(f.records[i].attempts, 1)}
	f.extra(i).current = c
	return c
}

// repaired takes the result of a try of Repair. It returns the task's state, and
// how long to wait if Repair is to be tried again.
func (s *Scheduler) repaired(f *frame, i int32, failed *failure) (store.State, time.Duration) {
	t, d, x := &f.tasks[i], f.edit(i), f.extra(i)
	switch {
	case failed == nil:
		d.Unrepaired, d.Repairs = false, 0
	case failed.alreadyDone:
		d.Unrepaired, d.Repairs, d.Final, d.Error, x.err = false, 0, false, "", nil
		return store.Succeeded, 0
	case f.run.cut:
	default:
		if d.Repairs++; int(d.Repairs) < max(leastRepairs, t.Retry.Attempts) {
			return store.Waiting, failed.wait(t.Retry, d.Repairs)
		}
		cause := cmp.Or(x.err, errors.New(d.Error))
		d.Error = clip(fmt.Sprintf("unrepaired: Repair failed %d times: %s (after: %s)", d.Repairs, failed.text, d.Error), maxErrorText)
		x.err, x.errSize = &wordedError{d.Error, []error{failed.err, cause}}, x.errSize+failed.size
		return store.Failed, 0
	}
	return store.Waiting, 0
}

// recovery holds back resumed runs. Scheduler.mu guards it.
type recovery struct {
	until    int64  // when RecoveryDelay ends, by Scheduler.clock
	paused   []*run // in the order of their turns; may hold runs that are paused no longer
	delayed  bool   // some of them are no suspects, and wait for RecoveryDelay alone
	turn     *run   // the suspect that may run
	turnEnds int64
	alarm    alarm
}

func (s *Scheduler) delayRecovery() { s.recovery.until = saturatingAdd(s.clock, s.recoveryDelay) }

// resume takes on a run that has been under way before, here or elsewhere.
func (s *Scheduler) resume(r *run, rows []store.Task) {
	crashed, inTask := r.suspicion.Crashed, false
	r.dispatched = true // its children may be from an attempt that no row tells of
	r.dormant = map[int32]map[string]store.Task{}
	for _, row := range rows {
		r.last = max(r.last, row.N)
		r.keepDormant(row)
		inTask = inTask || row.State == store.Running
	}
	// Until a first crash not every start is recorded, so any task that could have
	// been running counts.
	presumed := crashed && !inTask && r.suspicion.Crashes == 0
	if crashed && inTask || presumed {
		r.suspicion.Crashes++
	}
	s.recoverRows(r, rows)
	s.restore(&r.top, 0)
	for name, row := range r.dormant[0] {
		if d := orNone(row.Detail); !d.Removed {
			if !row.State.Ended() {
				row = closeRow(row, store.Skipped, "", r.now())
			}
			row.Detail = new(*orNone(row.Detail))
			row.Detail.Removed, row.Detail.Reason = true, "it was removed from the job"
			r.dormant[0][name] = row
			s.saveRow(r, row)
		}
	}
	if crashed {
		r.suspicion.Crashed = false
		s.saveSuspicion(r)
		s.logLater(slog.LevelInfo, "resuming a run after a crash", "job", r.job.Name, "run", r.id, "crashes", r.suspicion.Crashes)
	}
	rc := &s.recovery
	started := rc.until - int64(s.recoveryDelay) + s.offset
	delayed := s.clock < rc.until && (crashed || r.record.Due < started) // a Rerun since then was not interrupted
	if !delayed && !r.isSuspect() || r.leaving || r.record.Canceled {
		if s.launch(r); presumed && !r.closing && r.onlyWaits() { // for retries, so no task could
			s.progressed(r)
		}
		return
	}
	r.paused, rc.delayed = true, rc.delayed || !r.isSuspect()
	// The suspect that had the turn at the last crash goes first: if it is the cause,
	// the others are not running when it strikes again.
	place := len(rc.paused)
	if r.suspicion.Turn {
		place = 0
	}
	rc.paused = slices.Insert(rc.paused, place, r)
}

func (r *run) isSuspect() bool { return r.suspicion.Crashes >= suspectAfter }

func (r *run) keepDormant(row store.Task) {
	if r.dormant == nil {
		r.dormant = map[int32]map[string]store.Task{}
	}
	if r.dormant[row.Parent] == nil {
		r.dormant[row.Parent] = map[string]store.Task{}
	}
	r.dormant[row.Parent][row.Name] = row
}

// recoverRows applies the crash policy to the tasks that were running.
func (s *Scheduler) recoverRows(r *run, rows []store.Task) {
	policy, crashes := r.job.OnCrash, r.suspicion.Crashes
	var fault error
	switch {
	case crashes > crashLimit: // even its repair kills the process
		policy = Abandon
	case crashes == crashLimit && policy == Resume:
		policy = RepairOnly
	}
	if crashes >= crashLimit {
		fault = fmt.Errorf("it had a task running at %d crashes in a row", crashes)
	}
	for _, row := range rows {
		if row.State == store.Running {
			row.State, row.Detail = store.Waiting, new(*orNone(row.Detail))
			d := row.Detail
			if !d.Unrepaired { // or it was its repair that was cut off
				d.CutOff, d.Unrepaired, d.Error, d.Final = true, d.Repairable, cutOffText, policy != Resume
				d.Spared++
				began := max(row.Started, lastFailure(d).Finished) // at the earliest
				addFailure(d, store.Failure{Attempt: row.Attempts, Started: began, Finished: r.now(), Error: cutOffText})
			}
			if policy == Abandon && d.CutOff || crashes > crashLimit {
				row.State, row.Finished = store.Failed, r.now()
			}
			r.keepDormant(row)
			s.saveRow(r, row)
		}
		if d := orNone(row.Detail); d.CutOff && policy != Resume && fault == nil {
			fault = fmt.Errorf("task %q was %s, and OnCrash is %v", row.Name, cutOffText, policy)
		}
	}
	if fault != nil {
		s.failRun(r, fault)
	}
}

func lastFailure(d *store.Detail) (f store.Failure) {
	if n := len(d.Failures); n > 0 {
		f = d.Failures[n-1]
	}
	return f
}

// retriedAt returns when an attempt of one of the frame's ancestors last failed,
// other than by being cut off.
func (f *frame) retriedAt() (at int64) {
	for c := f.parent; c != nil; c = c.parent {
		for _, failure := range c.detail(c.i).Failures {
			if failure.Error != cutOffText {
				at = max(at, failure.Finished)
			}
		}
	}
	return at
}

// restore numbers a new frame's tasks, and gives them what is stored under their
// names. A child that failed starts over with its parent's retry, but not after a
// crash or a suspension, which change nothing for a task that had ended.
func (s *Scheduler) restore(f *frame, parent int32) {
	r := f.run
	stored := r.dormant[parent]
	if len(stored) == 0 {
		f.base = r.last
		r.last += int32(len(f.records))
		return
	}
	f.numbers = make([]int32, len(f.records))
	retried := f.retriedAt()
	var failed []int32
	for i := range int32(len(f.records)) {
		t := &f.plan.shapes[i]
		row, ok := stored[t.name]
		if !ok {
			r.last++
			f.numbers[i] = r.last
			continue
		}
		delete(stored, t.name)
		stands := row.State == store.Succeeded || row.State == store.Failed && row.Finished > retried
		if row.State.Ended() && !stands && (parent != 0 || orNone(row.Detail).Removed) {
			row = again(row)
		}
		f.numbers[i] = row.N
		f.adopt(i, row)
		if row.State == store.Failed {
			failed = append(failed, i)
		}
	}
	for _, i := range failed {
		if f.detail(i).Reason == leftOutText {
			f.failed = true // but FailFast must not stop what was asked for
		} else {
			s.countFailure(f, i)
		}
	}
}

// adopt gives a task its stored row, under the settings that it has now.
func (f *frame) adopt(i int32, row store.Task) {
	rec := &f.records[i]
	*rec = record{started: row.Started, finished: row.Finished, attempts: row.Attempts, state: row.State}
	if row.State.Ended() {
		rec.phase = over
		f.left--
	}
	if row.Detail == nil && row.Result == nil && row.Checkpoint == nil && row.State == store.Succeeded {
		return
	}
	x, now, d := f.extra(i), f.plan.shapes[i].declared(), *orNone(row.Detail)
	d.After, d.AfterAll, d.Optional, d.Always, d.Pool, d.Repairable = now.After, now.AfterAll, now.Optional, now.Always, now.Pool, now.Repairable
	d.Unrepaired = d.Unrepaired && d.Repairable
	if d.Removed {
		d.Removed, d.Reason = false, ""
	}
	// Rows may share these with a snapshot, which an append must not reach into.
	d.Failures, d.Logs, d.Reads, d.Writes = slices.Clip(d.Failures), slices.Clip(d.Logs), slices.Clip(d.Reads), slices.Clip(d.Writes)
	x.detail, x.result, x.checkpoint = &d, row.Result, row.Checkpoint
}

// closeDormant ends the children that their parents did not come back for.
func (s *Scheduler) closeDormant(r *run, e *entry) {
	for _, rows := range r.dormant {
		for name, row := range rows {
			if row.State.Ended() {
				continue
			}
			reason := "its parent did not fork it again"
			if orNone(row.Detail).Unrepaired {
				reason += ", so it was not repaired"
			}
			rows[name] = closeRow(row, store.Canceled, reason, r.now())
			if s.durable {
				e.Tasks = append(e.Tasks, rows[name])
			}
		}
	}
}

func (s *Scheduler) saveSuspicion(r *run) {
	if s.durable {
		s.change(r).Suspicion = new(r.suspicion)
	}
}

// progressed clears a run that has got further of suspicion.
func (s *Scheduler) progressed(r *run) {
	if r.suspicion.Crashes >= crashLimit {
		return // it is failing for them
	}
	r.suspicion = store.Suspicion{}
	s.saveSuspicion(r)
	s.endTurn(r)
}

// passTurn is for a run of which a task begins to wait. If it has the turn, the next
// commit sees whether any other task still has work: a Fork's children do.
func (s *Scheduler) passTurn(r *run) {
	if s.recovery.turn == r {
		s.journal.dirty = true
	}
}

// onlyWaits reports whether none of the run's tasks is running or about to.
func (r *run) onlyWaits() bool {
	for f := range r.forks {
		if f.left == 0 || !f.onlyWaits() { // with none left, its parent goes on
			return false
		}
	}
	return r.top.onlyWaits()
}

func (f *frame) onlyWaits() bool {
	for i := range int32(len(f.records)) {
		switch f.records[i].phase {
		case pooled, ready:
			return false
		case running:
			if a := f.current(i).live.Load(); a == nil || !a.away {
				return false
			}
		}
	}
	return true
}

// endTurn ends a run's turn, if it has it. The next suspect goes at the next commit.
func (s *Scheduler) endTurn(r *run) {
	if s.recovery.turn != r {
		return
	}
	s.recovery.turn = nil
	s.journal.dirty = true
	if r.suspicion.Turn && !r.closing {
		r.suspicion.Turn = false
		s.saveSuspicion(r)
	}
}

func (s *Scheduler) dropSuspect(r *run) {
	r.paused = false
	s.endTurn(r)
}

// unpause lets a run that is to be canceled or failed get on with that.
func (s *Scheduler) unpause(r *run) {
	if r.paused {
		s.launch(r)
	}
}

// resumePaused launches the paused runs whose time has come.
func (s *Scheduler) resumePaused() {
	rc := &s.recovery
	if s.clock < rc.until {
		s.wakeIn(&rc.alarm, time.Duration(rc.until-s.clock), s.resumePaused)
		return
	}
	if rc.delayed {
		rc.delayed = false
		for _, r := range rc.paused {
			if !r.isSuspect() {
				s.unpause(r)
			}
		}
	}
	for len(rc.paused) > 0 {
		next := rc.paused[0]
		if next.paused {
			if r := rc.turn; r != nil && s.clock < rc.turnEnds && !r.onlyWaits() {
				s.wakeIn(&rc.alarm, time.Duration(rc.turnEnds-s.clock), s.resumePaused)
				return
			} else if r != nil {
				s.endTurn(r)
			}
			rc.turn, rc.turnEnds, next.suspicion.Turn = next, s.clock+int64(longestTurn), true
			s.saveSuspicion(next)
			s.launch(next)
		}
		rc.paused[0], rc.paused = nil, rc.paused[1:]
	}
}
