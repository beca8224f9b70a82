package tiered

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tiered-go/tiered/internal/store"
)

// A store has one space of keys for each job. These prefixes divide it.
const (
	cursorPrefix = "cursor:"
	windowPrefix = "window:"
)

// maxCursors bounds what one task reads or sets, since that is kept with the task.
const maxCursors = 10_000

func findCursor(list []store.CursorValue, key string) int {
	return slices.IndexFunc(list, func(c store.CursorValue) bool { return string(c.Key) == key })
}

func checkCursor(key string, count int) error {
	switch {
	case len(key) > maxKey:
		return errorf(ErrInvalid, "the cursor's key has %d bytes; the limit is %d", len(key), maxKey)
	case count >= maxCursors:
		return errorf(ErrInvalid, "the task has used %d cursors, which is the limit; keep several values in one", maxCursors)
	}
	return nil
}

// SetCursor leaves a value for later runs of the job, as JSON of up to 1 MiB. It is
// stored with this task's success; a forked child's, with its parent's. An older
// run never overwrites a newer run's cursor, and a backfill moves none.
func SetCursor(ctx context.Context, key string, v any) error {
	data, err := encodeValue(fmt.Sprintf("cursor %q", clip(key, maxName)), v)
	if err != nil {
		return err
	}
	c, s, err := enter(ctx)
	if err != nil {
		return err
	}
	defer s.mu.Unlock()
	d := c.edit(c.i)
	write := store.CursorValue{Key: []byte(cursorPrefix + key), Value: data}
	if k := findCursor(d.Writes, cursorPrefix+key); k >= 0 {
		d.Writes = slices.Concat(d.Writes[:k], d.Writes[k+1:], []store.CursorValue{write})
		return nil
	}
	if err := checkCursor(key, len(d.Writes)); err != nil {
		return err
	}
	d.Writes = append(slices.Clip(d.Writes), write)
	return nil
}

// Cursor returns the value that a task of this job has left under key, and whether
// one has. A task sees the same value on each attempt, and in the rerun of a success.
func Cursor[T any](ctx context.Context, key string) (v T, found bool, err error) {
	c, s, err := enter(ctx)
	if err != nil {
		return v, false, err
	}
	data, err := s.readCursor(ctx, c.ref(), cursorPrefix+key)
	if err != nil {
		return v, false, err
	}
	s.unlock()
	v, err = decodeValue[T](fmt.Sprintf("cursor %q", key), data)
	return v, data != nil && err == nil, err
}

// readCursor returns a cursor as the task first read it. It is entered with mu
// held, and returns with it held unless there is an error.
func (s *Scheduler) readCursor(ctx context.Context, t taskRef, key string) ([]byte, error) {
	reads := t.detail(t.i).Reads
	if k := findCursor(reads, key); k >= 0 {
		return reads[k].Value, nil
	}
	s.unlock()
	if err := checkCursor(key, len(reads)); err != nil {
		return nil, err
	}
	value, err := s.store.Cursor(ctx, t.run.job.Name, key)
	if err != nil {
		return nil, storeError(err)
	}
	s.relock()
	if t.records[t.i].phase == over { // the caller is a goroutine that the task left behind
		return value, nil
	}
	d := t.edit(t.i)
	if k := findCursor(d.Reads, key); k >= 0 {
		return d.Reads[k].Value, nil
	}
	d.Reads = append(d.Reads, store.CursorValue{Key: []byte(key), Value: value})
	return value, nil
}

// Window returns the span of time that this task is to load. to is the run's
// logical time. from is where the task last succeeded under the same schedule, and
// zero the first time. A load that reads [from, to) misses and repeats nothing,
// whatever failed or was missed: a window that a later run has covered is empty,
// and only the rerun of a success repeats its window. A forked child has its
// parent's.
//
// A run with no schedule shares the window of the job's one declared schedule.
// Window is an error where the job declares several and none is meant, or while
// another run holds that window; [WithWindow] is the way out.
func Window(ctx context.Context) (from, to time.Time, err error) {
	c := taskOf(ctx)
	if c == nil {
		return from, to, errNoTask
	}
	r, root := c.run, c.ref().root()
	to = r.s.logicalTime(r.record)
	if o := originOf(r.record); o.Windowed {
		if !o.From.IsZero() {
			from = o.From.In(to.Location())
		}
		return from, to, nil
	}
	schedule := r.record.Schedule
	if declared := r.job.declared; schedule == "" && len(declared) > 1 {
		return from, time.Time{}, errorf(ErrInvalid, "job %q declares %d schedules, and this run belongs to none; give it WithWindow, or use RunSchedule", r.job.Name, len(declared))
	} else if schedule == "" && len(declared) == 1 {
		schedule = declared[0].Name
	}
	value, err := r.s.holdWindow(ctx, root, windowPrefix+schedule+"\x00"+root.plan.shapes[root.i].name)
	if err != nil {
		return from, time.Time{}, err
	}
	if value != nil {
		mark, err := strconv.ParseInt(string(value), 10, 64)
		if err != nil {
			return from, time.Time{}, storeError(err)
		}
		from = time.Unix(0, min(mark, r.record.Time)).In(to.Location())
	}
	return from, to, nil
}

// holdWindow keeps a window for a task until it ends, and returns where it starts.
func (s *Scheduler) holdWindow(ctx context.Context, t taskRef, key string) ([]byte, error) {
	if _, _, err := enter(ctx); err != nil {
		return nil, err
	}
	if reads := t.detail(t.i).Reads; findCursor(reads, key) >= 0 {
		defer s.mu.Unlock()
		return reads[findCursor(reads, key)].Value, nil
	}
	hold := s.ownerEntry(t.run)
	hold.Hold = key
	if err := s.awaitSaved(ctx, hold); errors.Is(err, store.ErrHeld) {
		return nil, fmt.Errorf("tiered: another run of job %q holds the window of task %q; let it end, or give this run WithWindow", t.run.job.Name, t.path(t.i))
	} else if err != nil {
		return nil, err
	}
	if _, _, err := enter(ctx); err != nil {
		return nil, err
	}
	value, err := s.readCursor(ctx, t, key)
	if err != nil || t.records[t.i].phase == over {
		if err == nil {
			s.unlock()
		}
		return value, err
	}
	// On disk before the load begins: if Repair finds the load done after a crash,
	// the window must still move.
	t.edit(t.i).Window = true
	return value, s.awaitSaved(ctx, s.save(t.frame, t.i))
}

// commitCursors puts a declared task's cursors in the commit that records its end.
func (s *Scheduler) commitCursors(f *frame, i int32, state store.State) {
	r, d := f.run, f.edit(i)
	if f.parent != nil || !d.Window && len(d.Writes) == 0 {
		return
	}
	e, moves := s.change(r), state == store.Succeeded && !originOf(r.record).Windowed
	for _, read := range d.Reads {
		if key := string(read.Key); d.Window && strings.HasPrefix(key, windowPrefix) {
			window := store.Cursor{Key: key, Rank: r.record.Time}
			if moves {
				window.Value = strconv.AppendInt(nil, r.record.Time, 10)
			}
			e.Cursors = append(e.Cursors, window)
		}
	}
	for _, write := range d.Writes {
		if moves {
			e.Cursors = append(e.Cursors, store.Cursor{Key: string(write.Key), Value: write.Value, Rank: int64(r.id)})
		}
	}
	d.Window, d.Writes = false, nil
}
