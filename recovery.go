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
		x.err = &wordedError{d.Error, []error{failed.err, cause}}
		return store.Failed, 0
	}
	return store.Waiting, 0
}

// recovery holds back resumed runs. Scheduler.mu guards it.
type recovery struct {
	until    int64  // when RecoveryDelay ends, by Scheduler.clock
	paused   []*run // may hold runs that are paused no longer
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
	if crashed && (inTask || r.suspicion.Crashes == 0 && !waitsForRetry(rows, r.now())) {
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
	isSuspect := r.suspicion.Crashes >= suspectAfter
	if (isSuspect || s.clock < s.recovery.until && r.record.Due < s.recovery.until-int64(s.recoveryDelay)+s.offset) && !r.leaving && !r.record.Canceled {
		r.paused = true
		s.recovery.paused = append(s.recovery.paused, r)
		return
	}
	s.launch(r)
}

func waitsForRetry(rows []store.Task, now int64) bool {
	return slices.ContainsFunc(rows, func(row store.Task) bool { return orNone(row.Detail).RetryAt > now })
}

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
				addFailure(d, store.Failure{Attempt: row.Attempts, Started: row.Started, Finished: r.now(), Error: cutOffText})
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

// restore numbers a new frame's tasks, and gives them what is stored under their
// names. A child that did not succeed starts over, since its parent has.
func (s *Scheduler) restore(f *frame, parent int32) {
	r := f.run
	stored := r.dormant[parent]
	if len(stored) == 0 {
		f.base = r.last
		r.last += int32(len(f.records))
		return
	}
	f.numbers = make([]int32, len(f.records))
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
		if d := orNone(row.Detail); row.State.Ended() && row.State != store.Succeeded && (parent != 0 || d.Removed) {
			row = again(row)
		}
		f.numbers[i] = row.N
		f.adopt(i, row)
		if row.State == store.Failed {
			failed = append(failed, i)
		}
	}
	for _, i := range failed {
		s.countFailure(f, i)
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
	d.Failures, d.Logs, d.Reads = slices.Clip(d.Failures), slices.Clip(d.Logs), slices.Clip(d.Reads)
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
	s.passTurn(r)
}

// passTurn ends a run's turn, if it has it. The next suspect goes at the next commit.
func (s *Scheduler) passTurn(r *run) {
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
	s.passTurn(r)
}

// unpause lets a run that is to be canceled or failed get on with that.
func (s *Scheduler) unpause(r *run) {
	if r.paused {
		s.launch(r)
	}
}

// resumePaused launches the paused runs whose time has come. Of the suspects, the
// one that had the turn at the last crash goes first: if it is the cause, the
// others are not running when it strikes again.
func (s *Scheduler) resumePaused() {
	rc := &s.recovery
	if s.clock < rc.until {
		s.wakeIn(&rc.alarm, time.Duration(rc.until-s.clock), s.resumePaused)
		return
	}
	if rc.turn != nil && s.clock >= rc.turnEnds {
		s.passTurn(rc.turn)
	}
	var first *run
	for _, r := range rc.paused {
		switch {
		case !r.paused:
		case r.suspicion.Crashes < suspectAfter:
			s.launch(r)
		case first == nil || r.suspicion.Turn && !first.suspicion.Turn:
			first = r
		}
	}
	if first != nil && rc.turn == nil {
		rc.turn, rc.turnEnds = first, s.clock+int64(longestTurn)
		first.suspicion.Turn = true
		s.saveSuspicion(first)
		before := first.job.ready + first.job.pooled
		if s.launch(first); first.job.ready+first.job.pooled == before {
			s.passTurn(first) // it only waits
		}
	}
	rc.paused = slices.DeleteFunc(rc.paused, func(r *run) bool { return !r.paused })
	if len(rc.paused) > 0 && rc.turn != nil {
		s.wakeIn(&rc.alarm, time.Duration(rc.turnEnds-s.clock), s.resumePaused)
	}
}
